"""Flags that several commands share. None stands for "not given": defaults and checks are in config.py alone."""

from pathlib import Path
from typing import Annotated, Any

import typer

from streampipe.budgets.limits import ACTIONS, parse_budgets
from streampipe.options.pipeline import Options


def _flag(name: str, text: str, *names: str, metavar: str | None = None) -> Any:
    default = Options.__dataclass_fields__[name].default if name in Options.__dataclass_fields__ else None
    return typer.Option(
        *names,
        help=text + (f" [default: {default}]" if default and not isinstance(default, tuple) else ""),
        metavar=metavar,
        show_default=False,
    )


Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE...", help="Files, folders, globs, URLs, camera numbers, or - for stdin.", show_default=False
    ),
]
Size = Annotated[
    str | None, _flag("size", "A square's side, HEIGHTxWIDTH, or none for the picture's own.", metavar="SIZE")
]
Fit = Annotated[str | None, _flag("fit", "letterbox, stretch or crop.")]
Interpolation = Annotated[str | None, _flag("interpolation", "bilinear, nearest, bicubic, lanczos or area.")]
Antialias = Annotated[
    bool | None, _flag("antialias", "Filter as torchvision and Pillow do.", "--antialias/--no-antialias")
]
Normalize = Annotated[str | None, _flag("normalize", "unit, imagenet, symmetric or none.")]
Dtype = Annotated[str | None, _flag("dtype", "float32, float16, bfloat16 or uint8.")]
Layout = Annotated[str | None, _flag("layout", "chw or hwc.")]
Channels = Annotated[str | None, _flag("channels", "rgb, bgr, grey or stored.")]
ColorMatrix = Annotated[str | None, _flag("color_matrix", "bt601, bt709 or bt2020, in place of the file's own.")]
BatchSize = Annotated[int | None, _flag("batch_size", "Frames in a batch.")]
Device = Annotated[str | None, _flag("device", "cpu, cuda, cuda:N, mps or auto.")]
Decoder = Annotated[str | None, _flag("decoder", "auto, cpu or nvdec.")]
Workers = Annotated[int | None, _flag("workers", "The cores to use. [default: all that the process may]")]
Fps = Annotated[float | None, _flag("fps", "At most this many frames per second of video.")]
Start = Annotated[float | None, _flag("start", "Begin at this video time.", metavar="SECONDS")]
End = Annotated[float | None, _flag("end", "Stop before this video time.", metavar="SECONDS")]
Transport = Annotated[str | None, _flag("transport", "RTSP over tcp or udp.")]
Budgets = Annotated[
    list[str] | None,
    _flag(
        "budgets",
        f"For example total=100ms:drop. Actions: {', '.join(ACTIONS)}. May be repeated.",
        "--budget",
        metavar="STAGE=TIME[:ACTION]",
    ),
]
Model = Annotated[
    str | None, _flag("model", "A torchvision detector, a Hugging Face ID, or module:function.", metavar="NAME")
]
Threshold = Annotated[float | None, _flag("threshold", "The lowest score that a detector reports. [default: 0.5]")]
Address = Annotated[str | None, _flag("address", "A Ray cluster to run on.")]
ReportPaths = Annotated[
    list[Path] | None, _flag("report", "Write the report. May be repeated.", "--report", metavar="FILE.json|FILE.html")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on stdout.")]


def given(arguments: dict[str, Any]) -> dict[str, Any]:
    """The pipeline's options among a command's arguments."""
    options = {
        name: value
        for name, value in arguments.items()
        if name in Options.__dataclass_fields__ and value not in (None, [])
    }
    if "budgets" in options:
        options["budgets"] = parse_budgets(options["budgets"], own_stages=False)
    return options
