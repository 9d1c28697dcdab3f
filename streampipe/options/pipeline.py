"""Every option, checked once. Python, the command line and config files share this definition."""

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from streampipe.budgets.limits import Budget, parse_budgets
from streampipe.errors import ConfigError, bad_choice
from streampipe.options import checks
from streampipe.options.checks import Checked, flag, from_mapping, one_of, option, positive, whole
from streampipe.options.style import NORMALIZATIONS, MeanStd, Style

MAX_SIDE = 16384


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


def _normalize(name: str, value: Any) -> str | MeanStd:
    if isinstance(value, str):
        return one_of(*NORMALIZATIONS)(name, value)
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
    """From a picture to a tensor."""

    size: tuple[int, int] | None = option(640, _size)
    fit: str = option("letterbox", one_of("letterbox", "stretch", "crop"))
    interpolation: str = option("bilinear", one_of("bilinear", "nearest", "bicubic", "lanczos", "area"))
    antialias: bool = option(False, flag)
    normalize: str | MeanStd = option("unit", _normalize)
    dtype: str = option("float32", one_of("float32", "float16", "bfloat16", "uint8"))
    layout: str = option("chw", one_of("chw", "hwc"))
    channels: str = option("rgb", one_of("rgb", "bgr", "grey", "stored", gray="grey"))
    transform: Callable[..., Any] | None = option(None, checks.function)
    seed: int | None = option(None, whole(0, 2**63 - 1))
    device: str = option("cpu", _device)
    pin_memory: bool | None = option(None, flag)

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
        return Style(self.interpolation, self.antialias, self.channels, (mean, std), self.dtype, self.layout)


@dataclass(frozen=True)
class Grid(Checked):
    """How saved grids look."""

    size: int | None = option(None, whole(1, 1024))  # tiles in a grid, across batches; None makes a grid per batch
    columns: int | None = option(None, whole(1, 1024))
    padding: int = option(2, whole(0, 256))
    format: str = option("jpg", one_of("jpg", "png", "webp", jpeg="jpg"))
    tile: int | None = option(None, whole(16, MAX_SIDE))  # a tile's longer side; None follows the tensor
    every_s: float | None = option(None, positive)  # a grid per source for each such stretch of video


def _grid(name: str, value: Any) -> Grid:
    if isinstance(value, Mapping):
        return from_mapping(Grid, value, "grid option")
    return value if isinstance(value, Grid) else Grid(size=value)


def _outputs(name: str, value: Any) -> tuple[Path, ...]:
    values = () if value is None else value if isinstance(value, tuple | list) else (value,)
    return tuple(checks.path(name, each) for each in values)


def _address(name: str, value: Any) -> tuple[str, int]:
    host, _, port = (":".join(map(str, value)) if isinstance(value, tuple) else str(value)).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f"{name} must be a port or HOST:PORT, not {value!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


MATRICES = ("bt601", "bt709", "bt2020")
TRANSPORTS = ("tcp", "udp")


@dataclass(frozen=True)
class Options(TensorOptions):
    batch_size: int = option(1, whole(1, 4096))
    decoder: str = option("auto", one_of("auto", "cpu", "nvdec"))
    workers: int | None = option(None, whole(1, 256))
    fps: float | None = option(None, positive)
    realtime: bool = option(False, flag)
    loop: bool = option(False, flag)
    live: bool | None = option(None, flag)
    start: float = option(0.0, checks.not_negative)
    end: float | None = option(None, positive)
    duration: float | None = option(None, positive)
    color_matrix: str | None = option(None, one_of(*MATRICES))
    transport: str = option("tcp", one_of(*TRANSPORTS))
    connect_timeout: float | None = option(6.0, lambda name, value: value and positive(name, value))
    budgets: Mapping[str, Budget] = option((), lambda _, value: parse_budgets(value or ()))
    output: tuple[Path, ...] = option((), _outputs)
    grid: Grid = option(Grid(), _grid)
    cache: Path | None = option(None, checks.path)
    cache_gb: float = option(20.0, positive)
    trace: Path | None = option(None, checks.path)
    serve: tuple[str, int] | None = option(None, _address)
    token: str | None = field(default=None, repr=False)
    on_event: Callable[..., Any] | None = option(None, checks.function)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end is not None and self.end <= self.start:
            raise ConfigError(f"end ({self.end:g} s) must be after start ({self.start:g} s)")

    def describe(self) -> dict[str, Any]:
        """The options as JSON values, for the report."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return [plain(part) for part in value]
            if isinstance(value, Budget):
                return f"{value.ms:g}ms:{value.action}"
            if isinstance(value, Mapping | Grid):
                return {key: plain(part) for key, part in (vars(value) if isinstance(value, Grid) else value).items()}
            if callable(value):
                return getattr(value, "__name__", type(value).__name__)
            return os.fspath(value) if isinstance(value, Path) else value

        return {name: plain(getattr(self, name)) for name in self.__dataclass_fields__ if name != "token"}


def for_dataset(options: Mapping[str, Any], dataset: str) -> Options:
    """Some options have no meaning where frames are read again and again as rows."""
    for name in "batch_size", "realtime", "loop", "live", "output", "serve", "trace", "duration":
        if options.get(name):
            hint = "; give it to the DataLoader, or whatever else reads the rows" * (name == "batch_size")
            raise ConfigError(f"{name} does not apply to a {dataset}{hint}")
    return from_mapping(Options, options)
