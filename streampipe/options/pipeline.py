"""A pipeline's options. Python, the command line and config files all read this one definition."""

import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streampipe.budgets.limits import ACTIONS, Budget, check_after_delivery, parse_budgets
from streampipe.errors import ConfigError
from streampipe.options import checks, keywords, urls
from streampipe.options.checks import OneOf, boolean, positive, whole
from streampipe.options.definition import Flag, Tag, definitions, from_mapping, option
from streampipe.options.grid import Grid
from streampipe.options.outputs import Folder, StandardOutput, StreamAddress, check_outputs
from streampipe.options.sizing import Sizing
from streampipe.options.source import MOTION_MEANING, RTSP_CLIENT_MEANING, TLS_VERIFY_MEANING
from streampipe.options.tensor import TensorOptions, check_batch_bytes, tensor_bytes
from streampipe.runtime.text import name_of

_CHOOSING = Tag.RUN | Tag.PACK | Tag.MAP | Tag.FRAMES
_PLAYING = Tag.RUN | Tag.NOT_IN_DATASET
_INFERRING = _PLAYING | Tag.MAP | Tag.CAPACITY
_SECONDS = Flag(float, "SECONDS")
_LONGEST_PRE_ROLL_S = 300


def _grid(name: str, value: Any) -> Grid:
    if isinstance(value, Mapping):
        return from_mapping(Grid, value, "grid option")
    return value if isinstance(value, Grid) else Grid(size=value)


def _clips_folder(name: str, value: Any) -> Path:
    if isinstance(value, str) and urls.scheme_of(value):
        raise ConfigError(f"{name} must be a folder, not a URL")
    return checks.path(name, value)


def _pre_roll(name: str, value: Any) -> float:
    if (seconds := checks.not_negative(name, value)) > _LONGEST_PRE_ROLL_S:
        raise ConfigError(f"{name} must be at most {_LONGEST_PRE_ROLL_S} seconds, not {value!r}")
    return seconds


def _model(name: str, value: Any) -> Any:
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        return os.fspath(value)
    if isinstance(value, type) or not callable(value):
        raise ConfigError(f"{name} must be a file, a name, or something to call with the batch tensor, not {value!r}")
    return value


def _classes(name: str, value: Any) -> tuple[str, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values or any(isinstance(each, bool) or not isinstance(each, str | numbers.Integral) for each in values):
        raise ConfigError(f"{name} must be one or more names or numbers, not {value!r}")
    return tuple(sorted(map(str, values)))


def _detect_every(name: str, value: Any) -> int | str:
    if isinstance(value, str) and value.lower() == "auto":
        return "auto"
    try:
        return whole(1, 10_000)(name, int(value) if isinstance(value, str) and value.isdecimal() else value)
    except ConfigError:
        raise ConfigError(f"{name} must be auto or a whole number from 1 to 10000, not {value!r}") from None


def _address(name: str, value: Any) -> tuple[str, int]:
    host, _, port = (":".join(map(str, value)) if isinstance(value, tuple) else str(value)).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f"{name} must be a port or HOST:PORT, not {value!r}")
    return host.strip("[]") or "127.0.0.1", int(port)


@dataclass(frozen=True)
class Options(TensorOptions):
    model: Any = option(
        None,
        _model,
        "An .onnx or .pt file, a torchvision or Hugging Face name, or module:function; in Python also an object.",
        _INFERRING | Tag.VALUES,
        Flag(metavar="NAME"),
    )
    threshold: float = option(
        0.5, checks.share, "The lowest score that the model reports.", _INFERRING | Tag.VALUES, Flag(float)
    )
    classes: tuple[str, ...] | None = option(
        None,
        _classes,
        "Report only these classes, by name or number.",
        _INFERRING | Tag.VALUES,
        Flag(list[str], "NAME"),
    )
    tiles: int | None = option(
        None,
        whole(32, 16384),
        "Run the model on overlapping tiles of this size, to find small objects.",
        _INFERRING | Tag.VALUES,
        Flag(int, "PIXELS"),
    )
    detect_every: int | str = option(
        1,
        _detect_every,
        "Run the model on every Nth frame and carry its results between; or auto, as often as it can.",
        _INFERRING | Tag.VALUES,
        Flag(metavar="N|auto"),
    )
    motion: bool | float = option(False, checks.sensitivity, MOTION_MEANING, _INFERRING | Tag.VALUES, Flag(bool))
    model_workers: int | None = option(
        None,
        whole(1, 256),
        "Calls of the model at once. By default up to four on a CPU, and one for a GPU or your own code.",
        _INFERRING,
        Flag(int),
    )
    batch_size: int = option(1, whole(1, 4096), "Frames in a batch.", _PLAYING | Tag.MAP | Tag.CAPACITY, Flag(int))
    decoder: str = option(
        "auto", OneOf(keywords.DecoderChoice), "What decodes video for a GPU.", Tag.RUN | Tag.CAPACITY
    )
    workers: int | None = option(
        None,
        whole(1, 256),
        "The cores to use. By default, all that the process may.",
        Tag.RUN | Tag.PACK | Tag.MAP | Tag.CAPACITY | Tag.PROBE,
        Flag(int),
    )
    fps: float | None = option(
        None,
        positive,
        "At most this many frames per second of video.",
        _CHOOSING | Tag.CAPACITY | Tag.PROBE,
        Flag(float),
    )
    tolerance_s: float = option(
        0.0,
        checks.not_negative,
        "With fps, how far a chosen frame may move if that makes it cheaper to decode.",
        _CHOOSING,
        Flag(float, "SECONDS"),
    )
    clip: int | None = option(None, whole(1, 1024), "Make each row a clip of this many frames.", Tag.RUN, Flag(int))
    clip_hop: int | None = option(
        None, whole(1, 10**9), "Frames from one clip's start to the next one's. By default, clip.", Tag.RUN, Flag(int)
    )
    realtime: bool = option(False, boolean, "Pace files on the clock.", _PLAYING | Tag.PROBE, Flag(bool))
    loop: bool = option(False, boolean, "Play files as endless cameras.", _PLAYING, Flag(bool))
    live: bool | None = option(
        None, boolean, "Say whether a pipe, a web address or a file is a camera.", _PLAYING, Flag(bool)
    )
    start: float = option(0.0, checks.not_negative, "Begin at this video time, in seconds.", _CHOOSING, _SECONDS)
    end: float | None = option(None, positive, "Stop before this video time, in seconds.", _CHOOSING, _SECONDS)
    duration: float | None = option(None, positive, "Stop after this many seconds on the clock.", _PLAYING, _SECONDS)
    color_matrix: str | None = option(
        None, OneOf(keywords.ColorMatrix), "The YUV matrix, in place of the file's own.", _CHOOSING | Tag.PROBE
    )
    deblock: bool = option(
        True,
        boolean,
        "Run the codec's in-loop filters. Without them decoding is faster, and no longer exact.",
        _CHOOSING | Tag.CAPACITY,
        Flag(bool),
    )
    video_stream: int | None = option(
        None,
        whole(0, 1000),
        "Which video stream to read, from 0. By default, the one a player would show.",
        _CHOOSING | Tag.PROBE,
        Flag(int),
    )
    transport: str = option("tcp", OneOf(keywords.Transport), "What carries RTSP.", Tag.RUN | Tag.PROBE)
    rtsp_client: str = option("auto", OneOf(keywords.RtspClient), RTSP_CLIENT_MEANING, Tag.RUN | Tag.PROBE)
    tls_verify: bool = option(True, boolean, TLS_VERIFY_MEANING, Tag.RUN | Tag.PROBE | Tag.PACK | Tag.MAP, Flag(bool))
    connect_timeout: float | None = option(
        6.0,
        lambda name, value: value and positive(name, value),
        "Fail if no source has given a picture after this many seconds. 0 waits for ever.",
        Tag.RUN | Tag.PROBE,
        _SECONDS,
    )
    budgets: Mapping[str, Budget] = option(
        (),
        lambda _, value: parse_budgets(value or ()),
        f"Latency budgets by stage, such as 100ms:drop for total. The actions are {', '.join(ACTIONS)}.",
        Tag.RUN | Tag.CAPACITY,
        Flag(list[str], "STAGE=TIME[:ACTION]", "--budget"),
    )
    output: tuple[Any, ...] = option(
        (),
        check_outputs,
        "Where frames go: a folder, NAME.mp4, .jsonl or .jpg, rtsp://, rtmp://, - for stdout; in Python also code.",
        _PLAYING | Tag.PATH,
        Flag(list[str], "DIR|FILE|URL|-"),
    )
    output_gb: float | None = option(
        None, positive, "Past this many gigabytes, the run's own oldest files are removed.", _PLAYING, Flag(float)
    )
    record: Path | None = option(
        None,
        _clips_folder,
        "A folder for event clips, which are copied from the source's own packets.",
        _PLAYING | Tag.PATH,
        Flag(str, "DIR"),
    )
    pre_roll: float = option(10.0, _pre_roll, "How long before its frame a clip can begin.", _PLAYING, _SECONDS)
    auto_record: bool = option(
        False,
        boolean,
        "Record while there are detections, or motion if there is no model, as the command does.",
        Tag.NOT_IN_DATASET | Tag.NOT_IN_CONFIG,
    )
    grid: Grid = option(Grid(), _grid, "How saved grids look.")
    cache: Path | None = option(
        None, checks.path, "Keep resized frames here, to decode each file once.", Tag.RUN | Tag.PATH, Flag(Path, "DIR")
    )
    cache_gb: float = option(20.0, positive, "The cache's size, in gigabytes.", Tag.RUN, Flag(float))
    trace: Path | None = option(
        None,
        checks.path,
        "Write a trace for Perfetto to this file.",
        _PLAYING | Tag.PATH | Tag.NOT_IN_FLEET,
        Flag(Path, "FILE"),
    )
    serve: tuple[str, int] | None = option(
        None,
        _address,
        "Serve metrics and a live view on this port.",
        _PLAYING | Tag.NOT_IN_FLEET,
        Flag(metavar="[HOST:]PORT"),
    )
    token: str | None = option(None, checks.text, "What requests to the live view must carry.", Tag.NOT_IN_REPORT)
    on_event: Callable[..., Any] | None = option(
        None, checks.function, "Called with each event, on a thread that no frame waits for.", Tag.NOT_IN_CONFIG
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end is not None and self.end <= self.start:
            raise ConfigError(f"end ({self.end:g} s) must be after start ({self.start:g} s)")
        if self.model is None:
            for name in "classes", "tiles", "model_workers", "detect_every":
                if getattr(self, name) != definitions(self)[name].default:
                    raise ConfigError(f"{name} needs a model")
            if "model" in self.budgets:
                check_after_delivery("model", self.budgets["model"])
        self._check_clips()
        if self.auto_record and not self.record:
            raise ConfigError("auto_record needs a folder: give record")
        if self.detect_every == "auto" and "model" in self.budgets and self.budgets["model"].action == "drop":
            raise ConfigError("with detect_every=auto no frame waits for the model, so its budget cannot drop")
        if self.size and not self.transform:  # Otherwise the first picture tells.
            channels = 1 if self.channels in ("grey", "stored") else 3
            check_batch_bytes(self.batch_size * (self.clip or 1), tensor_bytes((channels, *self.size), self.dtype))

    def _check_clips(self) -> None:
        if self.clip_hop and not self.clip:
            raise ConfigError("clip_hop needs clip")
        for name in ("tolerance_s", "motion", "detect_every", "tiles") if self.clip else ():
            if getattr(self, name) != definitions(self)[name].default:
                raise ConfigError(f"{name} cannot be used with clip, whose frames must be whole and evenly spaced")
        if self.clip and any(budget.action == "degrade" for budget in self.budgets.values()):
            raise ConfigError("a degrade budget cannot be used with clip, whose frames must be evenly spaced; use drop")

    @property
    def records_motion(self) -> bool:
        return self.auto_record and self.model is None

    def describe(self) -> dict[str, Any]:
        """The options as JSON values, for the report."""
        shown = [name for name, each in definitions(self).items() if Tag.NOT_IN_REPORT not in each.tags]
        return {name: _as_json(getattr(self, name)) for name in shown}

    def recorded_by(self, command: Tag) -> dict[str, Any]:
        """Those of a command's options that decide what it stores, as JSON values."""
        deciding = definitions(self, Tag.FRAMES | Tag.VALUES)
        return {name: _as_json(getattr(self, name)) for name, each in deciding.items() if command in each.tags}


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Path):
        return os.fspath(value)
    if isinstance(value, Sizing | Folder | StandardOutput | StreamAddress):
        return str(value)
    if isinstance(value, Budget):
        return f"{value.ms:g}ms:{value.action}"
    if type(value) is tuple:
        return [_as_json(part) for part in value]
    if type(value) in (dict, Grid):
        return {key: _as_json(part) for key, part in (vars(value) if isinstance(value, Grid) else value).items()}
    return name_of(value)


def for_dataset(options: Mapping[str, Any], dataset: str) -> Options:
    """Some options have no meaning where frames are read again and again as rows."""
    for name in definitions(Options, Tag.NOT_IN_DATASET):
        if options.get(name):
            hint = "; give it to the DataLoader, or whatever else reads the rows" * (name == "batch_size")
            raise ConfigError(f"{name} does not apply to a {dataset}{hint}")
    return from_mapping(Options, options)
