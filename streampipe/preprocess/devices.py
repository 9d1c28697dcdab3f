"""Picks where frames are preprocessed, from the options and the machine."""

import torch

from streampipe.budgets.meter import Meter
from streampipe.errors import ConfigError
from streampipe.options.tensor import TensorOptions
from streampipe.preprocess.buffers import CpuPreprocessor, Preprocessor
from streampipe.preprocess.fitting import Fitter
from streampipe.preprocess.gpu.preprocessor import DevicePreprocessor
from streampipe.preprocess.gpu.self_check import why_not_pinned
from streampipe.preprocess.startup import load_kernel
from streampipe.runtime.fallbacks import Fallbacks, cause_of


def _cards() -> int:
    """Unlike ``is_available``, this leaves CUDA unstarted, so the process can still fork."""
    return torch.cuda.device_count()


def _card_or_cpu(fallbacks: Fallbacks) -> str:
    if not (_cards() and torch.cuda.is_available()):
        return "cpu"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:  # The card is full, or too old or too new for this torch.
        fallbacks.note("the GPU", "the CPU", cause_of(error))
        return "cpu"
    return "cuda"


def resolve_device(name: str, fallbacks: Fallbacks | None = None) -> torch.device:
    name = _card_or_cpu(fallbacks or Fallbacks()) if name == "auto" else name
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


def _pins(options: TensorOptions, device: torch.device, fallbacks: Fallbacks) -> bool:
    """A DataLoader's worker must not start CUDA: its parent does the pinning."""
    if options.pin_memory is False or device.type != "cpu" or torch.utils.data.get_worker_info():
        return False
    if not _cards() or torch.cuda._is_in_bad_fork() or not torch.cuda.is_available():
        return False
    if why := why_not_pinned():
        fallbacks.note("pinned memory", "ordinary memory", why)
    return not why


def make_preprocessor(options: TensorOptions, meter: Meter | None) -> Preprocessor:
    fallbacks = Fallbacks()
    device = resolve_device(options.device, fallbacks)
    load_kernel()
    pinned = _pins(options, device, fallbacks)

    def fused(fitter: Fitter) -> Preprocessor:
        if device.type == "cuda":
            return DevicePreprocessor(fitter, device, fallbacks)
        return CpuPreprocessor(fitter, fallbacks, pinned=pinned)

    if options.transform is None:
        preprocessor = fused(Fitter(options))
    else:
        from streampipe.preprocess.transforms.fitting import ChainFitter
        from streampipe.preprocess.transforms.steps import TransformPreprocessor

        chain = ChainFitter(options)
        preprocessor = TransformPreprocessor(chain, fused(chain), meter)
    if device.type == "mps":  # Two threads in Metal can abort the process, so no worker goes there.
        preprocessor.destination = device
    return preprocessor
