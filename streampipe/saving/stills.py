"""A full-size annotated picture for each frame."""

from pathlib import Path

import cv2

from streampipe.errors import OutputError
from streampipe.preprocess.geometry import place
from streampipe.runtime.text import file_stem
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.drawing import render_annotated
from streampipe.saving.rolling import Shelves
from streampipe.saving.sink import Sink, SinkContext

_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 90)


def encoded(annotated: AnnotatedFrame, suffix: str, longest: int | None = None) -> bytes:
    image = render_annotated(annotated, place(annotated.frame.size, None, "stretch"), longest)
    done, data = cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR, image), () if suffix == ".png" else _JPEG)
    if not done:
        raise OutputError(f"frame {annotated.frame.index} of {annotated.frame.source} is too large for a {suffix} file")
    return data.tobytes()


class StillSink(Sink):
    """``NAME.jpg`` becomes ``NAME-SOURCE-INDEX.jpg``, or ``NAME-IMAGE.jpg`` for a still image."""

    parallel = True

    def __init__(self, path: Path, context: SinkContext) -> None:
        self._path, self._shelves = path, Shelves(path.parent, context.quota)

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        for annotated in annotated_frames:
            frame, (stem, suffix) = annotated.frame, (self._path.stem, self._path.suffix)
            name = file_stem(frame.path.name) if frame.path else f"{file_stem(frame.source)}-{frame.index:06d}"
            self._shelves.add(f"{stem}-{name}{suffix}", encoded(annotated, suffix.lower()), frame)

    @property
    def files(self) -> int:  # type: ignore[override]
        return self._shelves.files
