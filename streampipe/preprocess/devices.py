"""Picks where frames are preprocessed, from the options and the machine."""

import importlib.util

import torch

from streampipe.budgets.meter import Meter
from streampipe.errors import ConfigError
from streampipe.options.tensor import TensorOptions
from streampipe.preprocess.buffers import CpuPreprocessor, Fitter, Preprocessor


def _cards() -> int:
    """Unlike ``is_available``, this leaves CUDA unstarted, so the process can still fork."""
    return torch.cuda.device_count()


def resolve_device(name: str) -> torch.device:
    if name == "auto":  # The CPU kernel beats plain torch on Apple's GPUs.
        name = "cuda" if _cards() and torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ConfigError("device 'mps' needs a Mac with a GPU that torch can use; choose cpu or auto")
    if device.type != "cuda":
        return device
    if not _cards() or not torch.cuda.is_available():
        cause = "this build of torch has no CUDA" if torch.version.cuda is None else "torch finds no usable GPU"
        raise ConfigError(f"device {name!r} needs an NVIDIA GPU, but {cause}; choose cpu or auto")
    if (device.index or 0) >= _cards():
        raise ConfigError(
            f"device {name!r} does not exist; choose from {', '.join(f'cuda:{i}' for i in range(_cards()))}"
        )
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def pins(options: TensorOptions, device: torch.device) -> bool:
    """A DataLoader's worker must not start CUDA: its parent does the pinning."""
    if options.pin_memory is False or device.type != "cpu" or torch.utils.data.get_worker_info():
        return False
    return _cards() > 0 and not torch.cuda._is_in_bad_fork() and torch.cuda.is_available()


def make_preprocessor(options: TensorOptions, meter: Meter | None) -> Preprocessor:
    device = resolve_device(options.device)
    pinned = pins(options, device)

    def fused(fitter: Fitter) -> Preprocessor:
        if device.type == "cpu":
            return CpuPreprocessor(fitter, pinned=pinned)
        from streampipe.preprocess.gpu import DevicePreprocessor

        return DevicePreprocessor(
            fitter, device, triton=device.type == "cuda" and bool(importlib.util.find_spec("triton"))
        )

    if options.transform is None:
        return fused(Fitter(options))
    from streampipe.preprocess.transforms.fitting import ChainFitter
    from streampipe.preprocess.transforms.steps import TransformPreprocessor

    chain = ChainFitter(options)
    return TransformPreprocessor(chain, fused(chain), meter, pinned=pinned)
