"""Still images as a source: one file, or all of a folder's or a glob's."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.options.source import Source
from streampipe.picture import Picture
from streampipe.runtime.state import SourceState
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.playlist import Turn
from streampipe.sources.file.workers import DecodeWorker

IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".pgm",
    ".heic", ".heif", ".hif",
}  # fmt: skip
IMAGES_PER_S = 30.0  # Images have no times of their own.
_IMAGES_PER_TASK = 4
_AHEAD = 10  # images that one thread may decode ahead
_CHUNK_BYTES = 16 << 20  # Decoded images are queued together, up to this much.


@dataclass(frozen=True)
class ImageSource(ResolvedSource):
    images: tuple[Path, ...] = field(repr=False)

    is_cacheable = True

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        path = settings.location
        is_image = isinstance(path, Path) and path.suffix.lower() in IMAGE_SUFFIXES and path.exists()
        return [cls(path.name, settings, (path,))] if is_image else []  # type: ignore[union-attr, arg-type]

    def read(self, turn: Turn) -> None:
        options, state, rate = turn.context.options, turn.state, self.settings.fps or IMAGES_PER_S
        numbers = [i for i in range(len(self.images)) if options.start <= i / rate < (options.end or math.inf)]
        numbers = self.shard.pick(numbers) if self.shard else numbers
        state.interval_s, state.expected = 1 / rate, 0 if self.settings.loop else len(numbers)
        chunk = 1 if state.timed else min(max(len(numbers) // (4 * turn.context.decoders.workers), 1), _IMAGES_PER_TASK)
        for lap in itertools.count() if self.settings.loop and numbers else [0]:
            for first in range(0, len(numbers), chunk):
                all_are_bad = not state.delivered and state.dropped["corrupt"] + state.dropped["failed"] > 2 * len(
                    numbers
                )
                if state.removed or all_are_bad:
                    return
                images = [
                    (lap * len(numbers) + number, self.images[number]) for number in numbers[first : first + chunk]
                ]
                turn.context.meter.read(state, len(images))
                turn.submit(_ImageTask(state, images, 1 / rate))

    def picture_at(self, index: int, time_s: float, options: Options) -> Picture:
        from streampipe.decode.images import decode_image, read_bytes

        return decode_image(read_bytes(self.images[index]), self.images[index])[0]

    def path_of(self, index: int) -> Path | None:
        return self.images[index]

    def probe(self, options: Options) -> dict[str, Any]:
        from streampipe.decode.images import decode_image, read_bytes
        from streampipe.sources.probing import still_facts

        first = self.images[0]
        picture, library = decode_image(read_bytes(first), first)
        return still_facts(picture.format, first.suffix[1:].lower(), len(self.images), library)

    @property
    def files(self) -> tuple[Any, ...]:
        return self.images

    def whole_bytes(self) -> int | None:
        return None if len(self.images) > 1 else 0

    def cut(self, options: Options, sizes: list[int], is_enough: Callable[[int, int], bool]) -> list[Any]:
        from streampipe.sources.file.shards import RangeShard

        shards, first, nbytes = [], 0, 0
        for number, size in enumerate(sizes, 1):
            nbytes += size
            if is_enough(number - first, nbytes) or number == len(sizes):
                shards.append(RangeShard(first, number))
                first, nbytes = number, 0
        return shards

    def with_locations(self, change: Callable[[Any], Any]) -> Self:
        return dataclasses.replace(super().with_locations(change), images=tuple(map(change, self.images)))


@dataclass(frozen=True)
class _ImageTask:
    state: SourceState
    images: list[tuple[int, Path]]  # each with its index
    interval_s: float

    def run(self, worker: DecodeWorker) -> None:
        from streampipe.decode.images import decode_image, read_bytes

        context, held_bytes = worker.context, 0
        for index, path in self.images:
            context.supervisor.check()
            started_s = context.clock.now()
            try:
                picture, library = decode_image(data := read_bytes(path), path)
            except SourceError as error:
                context.meter.drop(self.state, "corrupt")
                context.meter.fail(self.state, str(error))
                continue
            if worker.is_too_large_to_keep(picture) and len(data) < picture.nbytes / 2:
                picture.decode_again = partial(_decoded_again, data, path)
            self.state.decoders[library] += 1
            worker.emit(self.state, index, index * self.interval_s, picture, started_s, context.clock.now() - started_s)
            if (held_bytes := held_bytes + picture.nbytes) > _CHUNK_BYTES:
                worker.flush(_AHEAD)
        worker.flush(_AHEAD)


def _decoded_again(data: bytes, path: Path) -> Picture:
    from streampipe.decode.images import decode_image

    return decode_image(data, path)[0]
