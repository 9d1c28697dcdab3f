"""From an ``output`` option to the sink that writes it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from streampipe.errors import ConfigError
from streampipe.options.grid import Grid
from streampipe.runtime.state import SourceState
from streampipe.saving.sink import Sink, UserSink
from streampipe.storage import files

_FILES = (".mp4", ".jsonl", ".jpg", ".jpeg", ".png")
_MISTAKES = (".avi", ".mkv", ".mov", ".webm", ".gif", ".json", ".csv", ".html", ".txt")


def is_folder(output: Any) -> bool:
    if not isinstance(output, Path):
        return False
    if output.suffix.lower() in _MISTAKES and not output.is_dir():
        raise ConfigError(f"output {str(output)!r} must be a folder or end in {', '.join(_FILES)}")
    return output.suffix.lower() not in _FILES or output.is_dir()


def make_sink(output: Any, grid: Grid, states: Callable[[], dict[str, SourceState]]) -> Sink:
    """Each is imported only when asked for: torchvision alone takes seconds."""
    if not isinstance(output, Path):
        return UserSink(output)
    files.make_folder(output if is_folder(output) else output.parent)
    if is_folder(output):
        from streampipe.saving.grids import GridSink

        return GridSink(output, grid)
    if output.suffix.lower() == ".mp4":
        from streampipe.saving.video import VideoSink

        return VideoSink(output, states)
    if output.suffix.lower() == ".jsonl":
        from streampipe.saving.lines import LineSink

        return LineSink(output)
    from streampipe.saving.stills import StillSink

    return StillSink(output)
