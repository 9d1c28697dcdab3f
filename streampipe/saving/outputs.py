"""From an ``output`` option to the sink that writes it."""

from pathlib import Path
from typing import Any

from streampipe.options.outputs import Folder, StandardOutput, StreamAddress
from streampipe.saving.lines import LineSink, PrintSink
from streampipe.saving.publishing import PublishSink
from streampipe.saving.sink import Sink, SinkContext, UserSink
from streampipe.saving.stills import StillSink
from streampipe.saving.video import VideoSink
from streampipe.storage import files


def make_sink(output: Any, context: SinkContext) -> Sink:
    match output:
        case Folder():
            from streampipe.saving.grids import GridSink  # It needs torchvision, which takes seconds to import.

            files.make_folder(output.path)
            return GridSink(output.path, context)
        case Path():
            files.make_folder(output.parent)
            return {".mp4": VideoSink, ".jsonl": LineSink}.get(output.suffix.lower(), StillSink)(output, context)
        case StreamAddress():
            return PublishSink(output, context)
        case StandardOutput():
            return PrintSink(output.file)
    return UserSink(output)
