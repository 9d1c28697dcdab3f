"""Reading a torchvision chain: which leading steps the fused pass can do, with torchvision's own arithmetic."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from streampipe.options.style import NORMALIZATIONS, MeanStd, Style
from streampipe.options.tensor import TensorOptions
from streampipe.picture import Format
from streampipe.preprocess.buffers import Fitter
from streampipe.preprocess.geometry import Axis, Placement, Region, window_of

Transform = Callable[[Any], Any]
Carrier = Literal["pil", "tensor", "image"]  # what a step is given; "image" is v2's tensor subclass

_FROM_PIL = ("ToTensor", "PILToTensor", "ToImage")
_FLOATS = {torch.float32: "float32", torch.float16: "float16", torch.bfloat16: "bfloat16"}


def own_name(step: Transform) -> str | None:
    """The class's name, if it is torchvision's own. A subclass may do anything."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.transforms") else None


def flattened(transform: Any) -> list[Transform]:
    name = own_name(transform)
    if name == "Compose" or type(transform) is torch.nn.Sequential:
        return [step for each in (transform.transforms if name else transform) for step in flattened(each)]
    if name == "ImageClassification":  # a weights preset
        resize = v1.Resize(transform.resize_size, transform.interpolation, antialias=transform.antialias)
        return [resize, v2.CenterCrop(transform.crop_size), v1.ToTensor(), v1.Normalize(transform.mean, transform.std)]
    return [transform]


def _input_of(steps: list[Transform]) -> tuple[Carrier, str]:
    """What the chain expects, judged by its first conversion. Functions get PIL, as from torchvision's datasets."""
    names = [own_name(step) for step in steps]
    for name in names:
        if name in _FROM_PIL:
            return "pil", "uint8"
        if name in ("ToPILImage", "ToDtype", "ConvertImageDtype"):
            return "tensor", "uint8"
    foreign = [step for step, name in zip(steps, names, strict=True) if name in (None, "Lambda")]
    if any(own_name(step) or not isinstance(step, torch.nn.Module) for step in foreign) and "Normalize" not in names:
        return "pil", "uint8"
    return "tensor", "float32" if foreign or "Normalize" in names else "uint8"


def _resized_size(step: Any, height: int, width: int) -> tuple[int, int]:
    size = [step.size] if isinstance(step.size, int) else step.size
    if size is not None and len(size) == 2:
        return size[0], size[1]
    short, long = sorted((height, width))
    new = (int(step.max_size * short / long), step.max_size) if size is None else (size[0], int(size[0] * long / short))
    if step.max_size is not None and new[1] > step.max_size:
        new = int(step.max_size * new[0] / new[1]), step.max_size
    new = max(new[0], 1), new[1]
    return new[::-1] if width <= height else new


def _centred(axis: Axis, length: int) -> Axis:
    """A crop that is larger than the picture pads it with black."""
    spare = length - axis.side
    return axis._replace(offset=axis.offset + (spare // 2 if spare > 0 else -round(-spare / 2)), side=length)


class Fold(NamedTuple):
    placement: Placement
    style: Style
    carrier: Carrier
    count: int  # type: ignore[assignment]  # of the steps folded


class _ChainFolder:
    """Takes steps for as long as the fused pass can give the same result. Each method says whether it took its step."""

    def __init__(self, window: tuple[int, int, int, int], carrier: Carrier, dtype: str) -> None:
        top, left, height, width = window
        self.axes = [Axis(top, height, height, 0, height), Axis(left, width, width, 0, width)]
        self.carrier, self.dtype = carrier, dtype
        self.filter: tuple[str, bool] | None = None
        self.mean_std: MeanStd | None = None
        self.scaled = dtype != "uint8"
        self.cropped = False

    def take(self, step: Any) -> bool:
        method = {
            "Resize": self._resize,
            "CenterCrop": self._center_crop,
            "Normalize": self._normalize,
            **dict.fromkeys(_FROM_PIL, self._to_tensor),
            **dict.fromkeys(("ToDtype", "ConvertImageDtype"), self._to_dtype),
            "ToPILImage": self._to_pil,
            "ToPureTensor": self._to_pure_tensor,
        }.get(own_name(step) or "")
        return method is not None and method(step)

    def _resize(self, step: Any) -> bool:
        mode = getattr(step.interpolation, "value", step.interpolation)
        if self.filter or any(axis.padding or axis.visible < axis.side for axis in self.axes):
            return False
        if mode == "nearest-exact" or (mode == "nearest" and self.carrier == "pil"):
            self.filter = "nearest", True
        elif mode in ("bilinear", "nearest") or (mode in ("bicubic", "lanczos") and not self.scaled):
            smooths = mode != "nearest" and (self.carrier == "pil" or bool(step.antialias))
            self.filter = mode, smooths or mode == "lanczos"
        else:  # On floats the long filters overshoot, where the kernel would clamp.
            return False
        size = _resized_size(step, *(axis.side for axis in self.axes))
        self.axes = [
            Axis(a.window_start + a.cut, a.side, side, 0, side) for a, side in zip(self.axes, size, strict=True)
        ]
        self.cropped = False
        return True

    def _center_crop(self, step: Any) -> bool:
        pads = any(side > axis.side for axis, side in zip(self.axes, step.size, strict=True))
        if pads and (self.mean_std or self.cropped):
            return False
        if any(axis.visible < axis.side for axis in self.axes):
            return False
        self.axes, self.cropped = [_centred(axis, side) for axis, side in zip(self.axes, step.size, strict=True)], True
        return True

    def _to_tensor(self, step: Any) -> bool:
        name = own_name(step)
        if self.carrier != "pil" and name != "ToImage":
            return False
        self.carrier = "image" if name == "ToImage" else "tensor"
        if name == "ToTensor":
            self.dtype, self.scaled = "float32", True
        return True

    def _to_dtype(self, step: Any) -> bool:
        if self.carrier == "pil" or not isinstance(step.dtype, torch.dtype):
            return False
        if step.dtype not in _FLOATS:
            return step.dtype == torch.uint8 and self.dtype == "uint8"
        self.scaled |= self.dtype == "uint8" and getattr(step, "scale", True)
        self.dtype = _FLOATS[step.dtype]
        return True

    def _normalize(self, step: Any) -> bool:
        if self.dtype == "uint8" or self.mean_std:
            return False
        mean, std = (
            np.asarray(values, float).ravel() / (1 if self.scaled else 255) for values in (step.mean, step.std)
        )
        self.mean_std = tuple(mean.tolist()), tuple(std.tolist())
        return True

    def _to_pil(self, step: Any) -> bool:
        if self.dtype != "uint8" or step.mode is not None:
            return False
        self.carrier = "pil"
        return True

    def _to_pure_tensor(self, _step: Any) -> bool:
        self.carrier = "tensor" if self.carrier == "image" else self.carrier
        return True


class ChainFitter(Fitter):
    """Whether a step can be folded may depend on the picture's size, so that is worked out for each."""

    def __init__(self, options: TensorOptions) -> None:
        super().__init__(options)
        self.steps = flattened(options.transform)
        self.fold = lru_cache(maxsize=256)(self._fold)
        self.usual = self.fold((2160, 3840), None)
        self.dtype = self.usual.style.dtype
        geometry = [step for step in self.steps[: self.usual.count] if own_name(step) in ("Resize", "CenterCrop")]
        self.key = repr(
            (
                geometry,
                [getattr(step, "max_size", None) for step in geometry],
                self.usual.style[:3],
            )
        )

    def _fold(self, size: tuple[int, int], region: Region | None) -> Fold:
        folder = _ChainFolder(window_of(size, region), *_input_of(self.steps))
        count = next((i for i, step in enumerate(self.steps) if not folder.take(step)), len(self.steps))
        mean_std = folder.mean_std or NORMALIZATIONS["unit" if folder.scaled else "none"]
        layout = "hwc" if folder.carrier == "pil" and count < len(self.steps) else "chw"
        style = Style(
            *(folder.filter or ("bilinear", False)), self._options.channels, mean_std, folder.dtype, layout, 0.0
        )
        return Fold(Placement(*folder.axes), style, folder.carrier, count)

    def _place(self, form: Format, region: Region | None) -> tuple[Placement, Style]:
        return self.fold(form.size, region)[:2]
