"""The options that say how a picture becomes a tensor."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streampipe.errors import ConfigError, bad_choice
from streampipe.options import checks, keywords
from streampipe.options.checks import OneOf, boolean, whole
from streampipe.options.definition import Checked, Flag, Tag, option
from streampipe.options.sizing import Sizing
from streampipe.options.style import NORMALIZATIONS, MeanStd, Style

MAX_SIDE = 16384
MAX_BATCH_BYTES = 8 * 10**9
_SAMPLE_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "uint8": 1}
_RESIZING = Tag.RUN | Tag.PACK | Tag.MAP | Tag.FRAMES
_NUMBERS = Tag.RUN | Tag.MAP | Tag.VALUES


def tensor_bytes(shape: Sequence[int], dtype: str) -> int:
    return math.prod(shape) * _SAMPLE_BYTES[dtype]


def check_batch_bytes(frames: int, frame_bytes: int) -> None:
    if frames * frame_bytes > MAX_BATCH_BYTES:
        raise ConfigError(
            f"a batch of {frames} would take {frames * frame_bytes / 1e9:,.1f} GB, over the limit of "
            f"{MAX_BATCH_BYTES / 1e9:g} GB: use a smaller batch_size, size or dtype"
        )


def _size(name: str, value: Any) -> tuple[int, int] | None:
    if value is None or (isinstance(value, str) and value.lower() == "none"):
        return None
    if isinstance(value, str):
        if not (match := re.fullmatch(r"\s*(\d+)(?:\s*[xX×]\s*(\d+))?\s*", value)):
            raise ConfigError(f"{name} must be a number, HEIGHTxWIDTH or none, not {value!r}")
        value = int(match[1]), int(match[2] or match[1])
    sides = value if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2:
        raise ConfigError(f"{name} must be a number, (height, width) or None, not {value!r}")
    height, width = (whole(1, MAX_SIDE)(name, side) for side in sides)
    return height, width


class _Fit(OneOf):
    def __call__(self, name: str, value: Any) -> Any:
        return value if isinstance(value, Sizing) else super().__call__(name, value)


def _normalize(name: str, value: Any) -> str | MeanStd:
    if isinstance(value, str):
        return OneOf(keywords.Normalize)(name, value)
    try:
        mean, std = (
            tuple(map(float, part if getattr(part, "ndim", hasattr(part, "__len__")) else [part])) for part in value
        )
    except (TypeError, ValueError):
        raise bad_choice(name, value, [*NORMALIZATIONS, "(mean, std)"]) from None
    if not (mean and std and all(map(math.isfinite, mean + std)) and min(std) > 0):
        raise ConfigError(f"{name} needs a finite mean and a std above zero, not {value!r}")
    return mean, std


def _device(name: str, value: Any) -> str:
    if not re.fullmatch(r"cpu|auto|mps|cuda(:\d+)?", text := str(value).lower()):
        raise bad_choice(name, value, ["cpu", "cuda", "cuda:N", "mps", "auto"])
    return text


@dataclass(frozen=True)
class TensorOptions(Checked):
    size: tuple[int, int] | None = option(
        640,
        _size,
        "The tensor's size: a square's side, its height and width, or none for the picture's own.",
        _RESIZING | Tag.CAPACITY,
        Flag(metavar="SIDE|HEIGHTxWIDTH|none"),
    )
    fit: str | Sizing = option(
        "letterbox", _Fit(keywords.Fit), "Pad with grey, stretch, or cut the centre to reach that size.", _RESIZING
    )
    pad_multiple: int | None = option(
        None, whole(1, MAX_SIDE), "Letterbox only up to a multiple of this.", _NUMBERS | Tag.CAPACITY, Flag(int)
    )
    interpolation: str = option("bilinear", OneOf(keywords.Interpolation), "The resize filter.", _RESIZING)
    antialias: bool = option(
        False, boolean, "Filter as torchvision and Pillow do, rather than as OpenCV does.", _RESIZING, Flag(bool)
    )
    normalize: str | MeanStd = option(
        "unit",
        _normalize,
        "unit (0..1), imagenet, symmetric (-1..1) or none (0..255); in Python also (mean, std).",
        _NUMBERS,
    )
    dtype: str = option("float32", OneOf(keywords.Dtype), "The tensor's type. uint8 is not scaled.", _NUMBERS)
    layout: str = option(
        "chw", OneOf(keywords.Layout), "Channels first or last, or shaped as chw and stored as hwc.", _NUMBERS
    )
    channels: str = option(
        "rgb",
        OneOf(keywords.Channels, gray="grey"),
        "The channels and their order. stored keeps alpha or depth.",
        Tag.RUN | Tag.MAP | Tag.FRAMES,
    )
    transform: Callable[..., Any] | None = option(
        None,
        checks.function,
        "A torchvision chain or any callable, in place of the options from size to layout.",
        Tag.NOT_IN_CONFIG,
    )
    seed: int | None = option(None, whole(0, 2**63 - 1), "Makes random transforms repeat.")
    device: str = option(
        "cpu", _device, "Where tensors are made: cpu, cuda, cuda:N, mps or auto.", Tag.RUN | Tag.MAP | Tag.CAPACITY
    )
    pin_memory: bool | None = option(None, boolean, "Pin batches in memory. By default they are, where there is CUDA.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dtype == "uint8" and self.normalize not in ("unit", "none"):
            raise ConfigError(f"dtype uint8 holds unscaled values, so normalize={self.normalize!r} needs a float dtype")
        count = {"grey": 1, "stored": None}.get(self.channels, 3)
        if count is not None:
            self.style.check_channels(count)

    @cached_property
    def style(self) -> Style:
        normalize = "none" if self.dtype == "uint8" else self.normalize
        mean, std = NORMALIZATIONS[normalize] if isinstance(normalize, str) else normalize
        if normalize == "imagenet" and self.channels == "bgr":
            mean, std = mean[::-1], std[::-1]
        style = Style(self.interpolation, self.antialias, self.channels, (mean, std), self.dtype, self.layout)
        return style._replace(padding=None) if isinstance(self.fit, Sizing) else style
