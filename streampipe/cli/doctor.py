"""``streampipe doctor``."""

import json
import platform
from typing import Any

from streampipe.cli import options as flags
from streampipe.errors import ConfigError

_LIBRARIES = ("streampipe", "torch", "torchvision", "av", "numba", "numpy", "pillow")
_OPENCV_WHEELS = ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless")
_EXTRAS = {"hf": "transformers", "onnx": "onnxruntime", "ray": "ray", "serve": "uvicorn"}
_GPU_PARTS = {
    "nvdec": ("NVDEC", "it comes with NVIDIA's driver; in Docker, set NVIDIA_DRIVER_CAPABILITIES=compute,video"),
    "triton": ("the Triton kernel", "it needs Linux, pip install triton, a C compiler and Python's headers"),
    "pinned memory": ("pinned memory", "free some of the card's memory"),
}


def _check(ok: bool, detail: str, fix: str) -> dict[str, Any]:
    return {"ok": ok, "detail": detail, "fix": None if ok else fix}


def _gpu_findings() -> tuple[dict[str, Any], dict[str, int]]:
    """The checks, and the benchmark's frames a second."""
    import torch

    from streampipe.cli.gpu_trial import try_gpu
    from streampipe.runtime.machine import version_of

    if not torch.cuda.is_available():
        need = "for device=cuda, install an NVIDIA driver" + " and a CUDA build of torch" * (not torch.version.cuda)
        return {"gpu": _check(False, "none", need), "nvdec": _check(False, "none", _GPU_PARTS["nvdec"][1])}, {}
    cards = ", ".join(torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count()))
    cards += f" (CUDA {torch.version.cuda}, Triton {version_of('triton')})"
    try:
        fallbacks, rates = try_gpu()
    except ConfigError as error:
        return {"gpu": _check(False, cards, str(error))}, {}
    checks, causes = {"gpu": _check(True, cards, "")}, {step["from"]: step["why"] for step in fallbacks}
    for name, (part, fix) in _GPU_PARTS.items():
        checks[name] = _check(part not in causes, causes.get(part, "works"), fix)
    return checks, rates


def _examine() -> dict[str, Any]:
    import av

    from streampipe.runtime.cores import usable_cores
    from streampipe.runtime.machine import processor, version_of

    wheels = [f"{name} {version_of(name)}" for name in _OPENCV_WHEELS if version_of(name)]
    keep_one = (
        "these wheels overwrite each other's cv2: pip uninstall them all, "
        f"then install one ({_OPENCV_WHEELS[0]} unless you open windows)"
    )
    checks, rates = _gpu_findings()
    checks |= {
        "opencv": _check(len(wheels) <= 1, " and ".join(wheels) + " clash" * (len(wheels) > 1), keep_one),
    }
    for extra, package in _EXTRAS.items():
        found = version_of(package) or version_of(f"{package}-gpu")
        checks[f"{extra} extra"] = _check(
            bool(found), f"{package} {found}" if found else "none", f"pip install '.[{extra}]' in streampipe's folder"
        )
    versions = {
        "python": platform.python_version(),
        **{name: version_of(name) for name in _LIBRARIES},
        "ffmpeg": av.ffmpeg_version_info,
    }
    return {
        "versions": versions,
        "processor": processor(),
        "cores": usable_cores(),
        "checks": checks,
        "benchmark": rates,
    }


def doctor(as_json: flags.JsonFlag = False) -> None:
    """Say what is installed, and what is missing. With a GPU, try it and time it."""
    found = _examine()
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for name, version in found["versions"].items():
        print(f"{name:14} {version}")
    print(f"{'cores':14} {found['cores']} usable ({found['processor']})")
    for name, check in found["checks"].items():
        print(f"{name:14} {check['detail']}" + (f": {check['fix']}" if check["fix"] else ""))
    for way, rate in found["benchmark"].items():
        print(f"{'benchmark':14} {rate:,} frames a second, 1080p to 640 x 640: {way}")
