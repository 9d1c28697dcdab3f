"""The options as editors and type checkers see them: what a user may pass, before it is checked and normalized.

Defaults, checks and tags are in ``tensor.py`` and ``pipeline.py``. tests/options holds the two sides together.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, Union

from streampipe.budgets.limits import Budget
from streampipe.runtime.events import Event

if TYPE_CHECKING:
    import torch

    from streampipe.frame import Frame
    from streampipe.inference.result import Result
    from streampipe.options.grid import Grid

Fit = Literal["letterbox", "stretch", "crop"]
Interpolation = Literal["bilinear", "nearest", "bicubic", "lanczos", "area"]
Normalize = Literal["unit", "imagenet", "symmetric", "none"]
Dtype = Literal["float32", "float16", "bfloat16", "uint8"]
Layout = Literal["chw", "hwc", "channels_last"]
Channels = Literal["rgb", "bgr", "grey", "stored"]
Device = Literal[
    "cpu", "auto", "mps", "cuda", "cuda:0", "cuda:1", "cuda:2", "cuda:3", "cuda:4", "cuda:5", "cuda:6", "cuda:7"
]
DecoderChoice = Literal["auto", "cpu", "nvdec"]
ColorMatrix = Literal["bt601", "bt709", "bt2020"]
Transport = Literal["tcp", "udp"]
RtspClient = Literal["auto", "ffmpeg"]
StrPath = str | PathLike[str]


class Writer(Protocol):
    """An output of your own. If it also has ``close()``, that is called when the pipeline has closed."""

    def write(self, frame: "Frame", result: "Result", /) -> object: ...


Output = StrPath | Writer | Callable[["Frame", "Result"], object]


class TensorKeywords(TypedDict, total=False):
    """What ``Preprocess`` and ``Pack`` take."""

    size: int | tuple[int, int] | None
    """The tensor's size: a square's side, its height and width, or none for the picture's own."""
    fit: Fit
    """Pad with grey, stretch, or cut the centre to reach that size."""
    pad_multiple: int | None
    """Letterbox only up to a multiple of this."""
    interpolation: Interpolation
    """The resize filter."""
    antialias: bool
    """Filter as torchvision and Pillow do, rather than as OpenCV does."""
    normalize: Normalize | tuple[float | Sequence[float], float | Sequence[float]]
    """unit (0..1), imagenet, symmetric (-1..1) or none (0..255); in Python also (mean, std)."""
    dtype: Union[Dtype, "torch.dtype"]
    """The tensor's type. uint8 is not scaled."""
    layout: Layout
    """Channels first or last, or shaped as chw and stored as hwc."""
    channels: Channels
    """The channels and their order. stored keeps alpha or depth."""
    transform: Callable[[Any], Any] | None
    """A torchvision chain or any callable, in place of the options from size to layout."""
    seed: int | None
    """Makes random transforms repeat."""
    device: Union[Device, "torch.device"]
    """Where tensors are made: cpu, cuda, cuda:N, mps or auto."""
    pin_memory: bool | None
    """Pin batches in memory. By default they are, where there is CUDA."""


class VideoKeywords(TensorKeywords, total=False):
    """What ``Video`` takes."""

    decoder: DecoderChoice
    """What decodes video for a GPU."""
    workers: int | None
    """The cores to use. By default, all that the process may."""
    color_matrix: ColorMatrix | None
    """The YUV matrix, in place of the file's own."""
    deblock: bool
    """Run the codec's in-loop filters. Without them decoding is faster, and no longer exact."""
    video_stream: int | None
    """Which video stream to read, from 0. By default, the one a player would show."""
    tls_verify: bool
    """Check the certificate of an https, rtsps or rtmps address."""


class DatasetKeywords(VideoKeywords, total=False):
    """What ``FrameDataset`` and ``read_video`` take."""

    fps: float | None
    """At most this many frames per second of video."""
    tolerance_s: float
    """With fps, how far a chosen frame may move if that makes it cheaper to decode."""
    clip: int | None
    """Make each row a clip of this many frames."""
    clip_hop: int | None
    """Frames from one clip's start to the next one's. By default, clip."""
    start: float
    """Begin at this video time, in seconds."""
    end: float | None
    """Stop before this video time, in seconds."""
    transport: Transport
    """What carries RTSP."""
    rtsp_client: RtspClient
    """What reads RTSP: auto takes streampipe's own client where it can, and FFmpeg's otherwise."""
    connect_timeout: float | None
    """Fail if no source has given a picture after this many seconds. 0 waits for ever."""
    budgets: Mapping[str, str | Budget] | Sequence[str] | None
    """Latency budgets by stage, such as 100ms:drop for total. The actions are warn, drop, degrade, fail."""
    grid: Union["Grid", Mapping[str, Any], int]
    """How saved grids look."""
    cache: StrPath | None
    """Keep resized frames here, to decode each file once."""
    cache_gb: float
    """The cache's size, in gigabytes."""
    token: str | None
    """What requests to the live view must carry."""
    on_event: Callable[[Event], object] | None
    """Called with each event, on a thread that no frame waits for."""


class PipelineKeywords(DatasetKeywords, total=False):
    """What ``Pipeline`` takes."""

    model: StrPath | Callable[..., Any] | None
    """An .onnx or .pt file, a torchvision or Hugging Face name, or module:function; in Python also an object."""
    threshold: float
    """The lowest score that the model reports."""
    classes: str | int | Sequence[str | int] | None
    """Report only these classes, by name or number."""
    tiles: int | None
    """Run the model on overlapping tiles of this size, to find small objects."""
    detect_every: int | Literal["auto"]
    """Run the model on every Nth frame and carry its results between; or auto, as often as it can."""
    motion: bool | float
    """Skip frames in which nothing has moved. A number is a sensitivity, where true is 1."""
    model_workers: int | None
    """Calls of the model at once. By default up to four on a CPU, and one for a GPU or your own code."""
    batch_size: int
    """Frames in a batch."""
    realtime: bool
    """Pace files on the clock."""
    loop: bool
    """Play files as endless cameras."""
    live: bool | None
    """Say whether a pipe, a web address or a file is a camera."""
    duration: float | None
    """Stop after this many seconds on the clock."""
    output: Output | Sequence[Output] | None
    """Where frames go: a folder, NAME.mp4, .jsonl or .jpg, rtsp://, rtmp://, - for stdout; in Python also code."""
    output_gb: float | None
    """Past this many gigabytes, the run's own oldest files are removed."""
    record: StrPath | None
    """A folder for event clips, which are copied from the source's own packets."""
    pre_roll: float
    """How long before its frame a clip can begin."""
    auto_record: bool
    """Record while there are detections, or motion if there is no model, as the command does."""
    trace: StrPath | None
    """Write a trace for Perfetto to this file."""
    serve: int | str | tuple[str, int] | None
    """Serve metrics and a live view on this port."""
