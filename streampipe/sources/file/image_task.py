"""A task that decodes a few image files."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from streampipe.decode.timeline import Rate, Sampler
from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.picture import Picture
from streampipe.runtime.state import SourceState
from streampipe.sources.file.workers import DecodeWorker

if TYPE_CHECKING:
    from streampipe.decode.images.reading import DecodedImage

IMAGES_PER_S = 30.0  # Images have no times of their own.
_AHEAD = 10  # images that one thread may decode ahead
_CHUNK_BYTES = 16 << 20  # Decoded images are queued together, up to this much.


class ImageFile(NamedTuple):
    file: Any
    name: str  # for messages
    first: int  # its first picture's index
    pictures: int


@dataclass
class ImageTask:
    state: SourceState
    images: list[ImageFile]
    fps: float | None
    is_alone: bool  # Its one file is the whole source, so an animation keeps its own times.
    wanted: frozenset[int] | None

    def run(self, worker: DecodeWorker) -> None:
        self._held_bytes = self._held = 0
        for image in self.images:
            done = 0
            try:
                for done, _ in enumerate(self._emit_each(image, worker), 1):  # noqa: B007
                    worker.context.supervisor.check()
            except SourceError as error:
                worker.context.meter.pass_over(self.state, "corrupt", image.pictures - done)
                worker.context.meter.fail(self.state, str(error))
        worker.flush(_AHEAD)

    def _emit_each(self, image: ImageFile, worker: DecodeWorker) -> Iterator[None]:
        """Yields as each picture is dealt with."""
        context, state = worker.context, self.state
        started_s, pictures = context.clock.now(), _decode(image, state, worker)
        for index, time_s, is_chosen, decoded in timed(pictures, image.first, self.fps, self.is_alone, context.options):
            if state.removed:
                return
            if self.is_alone and decoded.duration_s:
                state.interval_s = max(decoded.duration_s, 1 / (self.fps or math.inf))
            state.decoders[decoded.library] += 1
            if not is_chosen:
                context.meter.pass_over(state, "sampled", 1)
            elif time_s >= context.options.start and (self.wanted is None or index in self.wanted):
                decoded.picture.path = image.file if isinstance(image.file, os.PathLike) else None  # type: ignore[assignment]
                context.meter.read(state)
                worker.emit(state, index, time_s, decoded.picture, started_s, context.clock.now() - started_s)
                self._flush_if_due(worker, decoded.picture)
            started_s = context.clock.now()
            yield

    def _flush_if_due(self, worker: DecodeWorker, picture: Picture) -> None:
        self._held, self._held_bytes = self._held + 1, self._held_bytes + picture.nbytes
        if self._held_bytes > _CHUNK_BYTES or self._held >= _AHEAD or self.state.timed:
            self._held_bytes = self._held = 0
            worker.flush(_AHEAD)


def timed(
    pictures: Iterator["DecodedImage"], first: int, fps: float | None, is_alone: bool, options: Options
) -> Iterator[tuple[int, float, bool, "DecodedImage"]]:
    """One file's pictures up to ``end``, each with its index, its time, and whether ``fps`` keeps it."""
    shown_s, sampler = 0.0, Sampler(fps)
    for index, decoded in enumerate(pictures, first):
        time_s, is_chosen = index / (fps or IMAGES_PER_S), True
        if is_alone and decoded.duration_s:
            time_s, shown_s = round(shown_s, 6), shown_s + decoded.duration_s
            is_chosen = time_s < options.start or sampler.keeps(time_s, Rate(decoded.duration_s))
        if time_s >= (options.end or math.inf):
            return
        yield index, time_s, is_chosen, decoded


def _decode(image: ImageFile, state: SourceState, worker: DecodeWorker) -> Iterator["DecodedImage"]:
    from streampipe.decode.causes import explained
    from streampipe.decode.images.reading import decode_image, decode_pictures, read_bytes

    if image.pictures > 1:  # A stack may be larger than memory.
        with explained(image.name, lambda: image.file.open("rb")) as file:
            yield from decode_pictures(file, image.name)
        return
    reduction_for = worker.context.reduction_for and partial(worker.context.reduction_for, state, image.first)
    decoded = decode_image(data := read_bytes(image.file, image.name), image.name, reduction_for)
    if (
        not decoded.picture.reduced
        and worker.is_too_large_to_keep(decoded.picture.nbytes)
        and len(data) < decoded.picture.nbytes / 2
    ):
        decoded.picture.decode_again = lambda: decode_image(data, image.name).picture
    yield decoded
