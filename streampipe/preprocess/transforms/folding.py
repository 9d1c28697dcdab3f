"""Reading a torchvision chain: which leading steps the fused pass can do, with torchvision's own arithmetic."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from streampipe.options.style import NORMALIZATIONS, MeanStd, Style
from streampipe.preprocess.geometry import Axis, Placement
from streampipe.preprocess.transforms.dice import Dice, crop_starts, paddings, resized_crop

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


def input_of(steps: list[Transform]) -> tuple[Carrier, str]:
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
    return _cut(axis, -(spare // 2) if spare > 0 else round(-spare / 2), length)


def _cut(axis: Axis, start: int, length: int) -> Axis:
    return Axis(*axis[:3], axis.offset - start, length, axis.flip, axis.via)


def _resized(axis: Axis, length: int, *, is_second: bool) -> Axis:
    """What is left of an axis, resized."""
    start = axis.resized - axis.cut - axis.side if axis.flip else axis.cut
    if is_second:
        return Axis(start, axis.side, length, 0, length, axis.flip, (axis.window_start, axis.window, axis.resized))
    return Axis(axis.window_start + start, axis.side, length, 0, length, axis.flip)


@lru_cache(maxsize=64)
def _mean_std(step: Any, is_scaled: bool) -> MeanStd:
    mean, std = (np.asarray(values, float).ravel() / (1 if is_scaled else 255) for values in (step.mean, step.std))
    return tuple(mean.tolist()), tuple(std.tolist())


class Fold(NamedTuple):
    placement: Placement
    style: Style
    carrier: Carrier
    count: int  # type: ignore[assignment]  # of the steps folded
    fixed: Placement  # as it stood before the first random step
    after_fixed: Placement | None  # what was done from there on, if anything was


class ChainFolder:
    """Takes steps for as long as the fused pass can give the same result. Each method says whether it took its step.

    That never depends on what was drawn.
    """

    def __init__(self, window: tuple[int, int, int, int], start: tuple[Carrier, str], dice: Dice) -> None:
        top, left, height, width = window
        self.axes = [Axis(top, height, height, 0, height), Axis(left, width, width, 0, width)]
        self.carrier, self.dtype = start
        self.filter: tuple[str, bool] | None = None
        self.mean_std: MeanStd | None = None
        self.scaled = self.dtype != "uint8"
        self.cropped = self.padded = False
        self._dice, self._fixed = dice, self.axes
        self._after_fixed: list[Axis] | None = None

    def fold(self, steps: list[tuple[Any, Any]], channels: str) -> Fold:
        """``steps`` are from ``with_methods``."""
        count = next((i for i, (method, step) in enumerate(steps) if not (method and method(self, step))), len(steps))
        mean_std = self.mean_std or NORMALIZATIONS["unit" if self.scaled else "none"]
        layout = "hwc" if self.carrier == "pil" and count < len(steps) else "chw"
        style = Style(*(self.filter or ("bilinear", False)), channels, mean_std, self.dtype, layout, 0.0)
        after_fixed = Placement(*self._after_fixed) if self._after_fixed else None
        return Fold(Placement(*self.axes), style, self.carrier, count, Placement(*self._fixed), after_fixed)

    def _move(self, change: Callable[[int, Axis, bool], Axis], *, is_random: bool = False) -> bool:
        """``change`` takes an axis's number, the axis, and whether that begins with the picture itself."""
        if is_random and self._after_fixed is None:
            self._after_fixed = [Axis(0, axis.side, axis.side, 0, axis.side) for axis in self.axes]
        self.axes = [change(0, self.axes[0], True), change(1, self.axes[1], True)]
        if self._after_fixed:
            self._after_fixed = [change(0, self._after_fixed[0], False), change(1, self._after_fixed[1], False)]
        else:
            self._fixed = self.axes
        return True

    def _filter_of(self, step: Any) -> tuple[str, bool] | None:
        mode = getattr(step.interpolation, "value", step.interpolation)
        if mode == "nearest-exact" or (mode == "nearest" and self.carrier == "pil"):
            return "nearest", True
        if mode in ("bilinear", "nearest") or (mode in ("bicubic", "lanczos") and not self.scaled):
            smooths = mode != "nearest" and (self.carrier == "pil" or bool(step.antialias))
            return mode, smooths or mode == "lanczos"
        return None  # On floats the long filters overshoot, where the kernel would clamp.

    def _resize(self, step: Any) -> bool:
        if self.filter or self.padded or not (own := self._filter_of(step)):
            return False
        size = _resized_size(step, self.axes[0].side, self.axes[1].side)
        self.filter, self.cropped = own, False
        return self._move(lambda i, axis, _: _resized(axis, size[i], is_second=False))

    def _random_resized_crop(self, step: Any) -> bool:
        """After a ``Resize``, the two filters are applied as one."""
        own, is_second = self._filter_of(step), self.filter is not None
        if self.padded or not own or (is_second and (own != self.filter or self._after_fixed)):
            return False
        crop = resized_crop(step, self.axes[0].side, self.axes[1].side, self._dice)
        self.filter, self.cropped = own, False
        return self._move(
            lambda i, axis, is_whole: _resized(
                _cut(axis, crop[i], crop[i + 2]), step.size[i], is_second=is_second and is_whole
            ),
            is_random=True,
        )

    def _random_crop(self, step: Any) -> bool:
        pads = paddings(step)
        spare = [axis.side + sum(pad) - side for axis, pad, side in zip(self.axes, pads, step.size, strict=True)]
        if self.padded or min(spare) < 0:
            return False
        if most := max(map(max, pads)):
            is_black = step.padding_mode == "constant" and step.fill == 0 and not self.mean_std
            if not is_black or self.cropped or most >= min(step.size):
                return False
        if min(map(min, pads)) < 0:
            return False
        starts, self.cropped, self.padded = crop_starts(step, spare, self._dice), True, most > 0
        return self._move(lambda i, axis, _: _cut(axis, starts[i] - pads[i][0], step.size[i]), is_random=True)

    def _flip(self, step: Any) -> bool:
        if (self.padded and not self._after_fixed) or (self.filter or ("",))[0] == "nearest":
            return False  # The cache leaves padding out, and nearest's ties do not fall alike from both sides.
        flipped = int("Horizontal" in type(step).__name__) if self._dice.uniform(0, 1) < step.p else None
        return self._move(lambda i, axis, _: axis.mirrored() if i == flipped else axis, is_random=True)

    def _center_crop(self, step: Any) -> bool:
        pads = step.size[0] > self.axes[0].side or step.size[1] > self.axes[1].side
        if self.padded or (pads and (self.mean_std or self.cropped)):
            return False
        self.cropped, self.padded = True, pads
        return self._move(lambda i, axis, _: _centred(axis, step.size[i]))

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
        self.mean_std = _mean_std(step, self.scaled)
        return True

    def _to_pil(self, step: Any) -> bool:
        if self.dtype != "uint8" or step.mode is not None:
            return False
        self.carrier = "pil"
        return True

    def _to_pure_tensor(self, _step: Any) -> bool:
        self.carrier = "tensor" if self.carrier == "image" else self.carrier
        return True


_METHODS = {
    "Resize": ChainFolder._resize,
    "CenterCrop": ChainFolder._center_crop,
    "RandomResizedCrop": ChainFolder._random_resized_crop,
    "RandomCrop": ChainFolder._random_crop,
    **dict.fromkeys(("RandomHorizontalFlip", "RandomVerticalFlip"), ChainFolder._flip),
    "Normalize": ChainFolder._normalize,
    **dict.fromkeys(_FROM_PIL, ChainFolder._to_tensor),
    **dict.fromkeys(("ToDtype", "ConvertImageDtype"), ChainFolder._to_dtype),
    "ToPILImage": ChainFolder._to_pil,
    "ToPureTensor": ChainFolder._to_pure_tensor,
}


def with_methods(steps: list[Transform]) -> list[tuple[Any, Any]]:
    return [(_METHODS.get(own_name(step) or ""), step) for step in steps]
