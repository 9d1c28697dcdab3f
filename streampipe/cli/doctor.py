"""``streampipe doctor``."""

import ctypes.util
import json
import platform
from typing import Any

from streampipe.cli import options as flags

_LIBRARIES = ("streampipe", "torch", "torchvision", "av", "numba", "numpy", "pillow", "PyTurboJPEG")
_OPENCV_WHEELS = ("opencv-python-headless", "opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless")
_EXTRAS = {"hf": "transformers", "onnx": "onnxruntime", "ray": "ray", "serve": "uvicorn"}
_TURBOJPEG = {"Linux": "apt install libturbojpeg0", "Darwin": "brew install jpeg-turbo"}


def _check(ok: bool, detail: str, fix: str) -> dict[str, Any]:
    return {"ok": ok, "detail": detail, "fix": None if ok else fix}


def _gpu_checks() -> dict[str, Any]:
    import torch

    from streampipe.runtime.machine import version_of

    cards = (
        [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    )
    nvdec = bool(cards and ctypes.util.find_library("nvcuvid"))
    need = "for device=cuda, install an NVIDIA driver" + " and a CUDA build of torch" * (torch.version.cuda is None)
    checks = {
        "gpu": _check(bool(cards), ", ".join(cards) or "none", need),
        "nvdec": _check(
            nvdec,
            "found" if nvdec else "none",
            "it comes with NVIDIA's driver; in Docker, set NVIDIA_DRIVER_CAPABILITIES=compute,video",
        ),
    }
    if cards:
        checks["triton"] = _check(
            bool(version_of("triton")),
            version_of("triton") or "none",
            "for the fused GPU kernel, pip install triton (Linux)",
        )
    return checks


def _examine() -> dict[str, Any]:
    import av

    from streampipe.decode.images.jpeg import turbojpeg
    from streampipe.runtime.cores import usable_cores
    from streampipe.runtime.machine import processor, version_of

    wheels = [f"{name} {version_of(name)}" for name in _OPENCV_WHEELS if version_of(name)]
    keep_one = (
        "these wheels overwrite each other's cv2: pip uninstall them all, "
        f"then install one ({_OPENCV_WHEELS[0]} unless you open windows)"
    )
    install = _TURBOJPEG.get(platform.system(), "install libjpeg-turbo")
    checks = _gpu_checks() | {
        "libturbojpeg": _check(
            turbojpeg() is not None, "found" if turbojpeg() else "none", f"for faster JPEGs, {install}"
        ),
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
    return {"versions": versions, "processor": processor(), "cores": usable_cores(), "checks": checks}


def doctor(as_json: flags.JsonFlag = False) -> None:
    """Say what is installed, and what to install for anything missing."""
    found = _examine()
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for name, version in found["versions"].items():
        print(f"{name:14} {version}")
    print(f"{'cores':14} {found['cores']} usable ({found['processor']})")
    for name, check in found["checks"].items():
        print(f"{name:14} {check['detail']}" + (f": {check['fix']}" if check["fix"] else ""))
