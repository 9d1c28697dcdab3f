"""Still images as a source: one file, or all of a folder's or a glob's."""

import dataclasses
import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from streampipe.options.pipeline import Options
from streampipe.options.source import Source
from streampipe.picture import Picture
from streampipe.sources.base import ResolvedSource
from streampipe.sources.chosen import Chosen
from streampipe.sources.file.image_task import IMAGES_PER_S, ImageFile, ImageTask, timed
from streampipe.sources.file.playlist import Turn

IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".ppm", ".pgm",
    ".heic", ".heif", ".hif", ".apng", ".jp2", ".j2k", ".jpx", ".mpo", ".pbm", ".pnm",
}  # fmt: skip
_JPEG_SUFFIXES, _TIFF_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif"), (".tif", ".tiff")
_IMAGES_PER_TASK = 4


@dataclass(frozen=True)
class ImageSource(ResolvedSource):
    """Its frames are numbered across its files. A TIFF stack or an animation gives all its pictures."""

    images: tuple[Any, ...] = field(repr=False)  # paths, or objects with their ``open`` and ``read_bytes``

    is_cacheable = True

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        path = settings.location
        is_image = isinstance(path, Path) and path.suffix.lower() in IMAGE_SUFFIXES and path.exists()
        return [cls(path.name, settings, (path,))] if is_image else []  # type: ignore[union-attr]

    def read(self, turn: Turn) -> None:
        state, rate = turn.state, self.settings.fps or IMAGES_PER_S
        state.interval_s = 1 / rate
        state.expected = 0 if self.shard or self.settings.loop or len(self.images) == 1 else len(self.images)
        chunk = min(max(len(self.images) // (4 * turn.context.decoders.workers), 1), _IMAGES_PER_TASK)
        held, wanted = list[ImageFile](), self.wanted
        images = self._own_files(turn.context.options)
        for image in images if self.shuffle_seed is None else self.in_order(list(images)):
            turn.context.supervisor.check()
            if wanted and wanted.isdisjoint(range(image.first, image.first + image.pictures)):
                continue
            bad = state.dropped["corrupt"] + state.dropped["failed"]
            all_are_bad = not state.delivered and bad > 2 * len(self.images)
            if state.removed or all_are_bad:
                return
            if image.pictures > 1 and turn.context.cache:  # It knows a frame's file by the frame's index.
                turn.context.cache.give_up(state)
            held.append(image)
            if len(held) >= chunk or state.timed:
                turn.submit(ImageTask(state, held, self.settings.fps, self._is_alone, wanted))
                held = []
        if held:
            turn.submit(ImageTask(state, held, self.settings.fps, self._is_alone, wanted))

    @property
    def _is_alone(self) -> bool:
        """An animation that is a source of its own has its own times."""
        return len(self.images) == 1 and not self.settings.loop

    def _own_files(self, options: Options) -> Iterator[ImageFile]:
        """This shard's files that hold a frame between ``start`` and ``end``, lap after lap if it loops."""
        everything = range(len(self.images))
        own = self.shard.pick(everything) if self.shard else everything
        begin, index = getattr(self.shard, "bookmark", None) or (0, 0)
        while own:
            for number, image in enumerate(self._numbered(range(begin, own[-1] + 1), index), begin):
                index = image.first + image.pictures
                if number in own and self._is_in_range(image, options):
                    yield image
                elif self._time_of(image.first) >= (options.end or math.inf):
                    return
            if not self.settings.loop:
                return

    def _numbered(self, numbers: range, index: int) -> Iterator[ImageFile]:
        from streampipe.decode.images.reading import count_pictures

        for number in numbers:
            file = self.images[number]
            pictures = count_pictures(file) if self._may_hold_several(file) else 1
            yield ImageFile(file, str(file) if isinstance(file, os.PathLike) else self.label, index, pictures)
            index += pictures

    def _may_hold_several(self, file: Any) -> bool:
        """Looking costs a read of each file, and in remote storage a request."""
        if len(self.images) == 1:
            return True
        suffix = file.suffix.lower()
        return suffix not in _JPEG_SUFFIXES if isinstance(file, Path) else suffix in _TIFF_SUFFIXES

    def _time_of(self, index: int) -> float:
        return index / (self.settings.fps or IMAGES_PER_S)

    def _is_in_range(self, image: ImageFile, options: Options) -> bool:
        if self._is_alone and image.pictures > 1:  # Only decoding tells an animation's times.
            return True
        last_s = self._time_of(image.first + image.pictures - 1)
        return last_s >= options.start and self._time_of(image.first) < (options.end or math.inf)

    def count_pictures(self) -> int:
        return sum(image.pictures for image in self._numbered(range(len(self.images)), 0))

    def chosen(self, options: Options) -> Chosen:
        from streampipe.decode.images.reading import decode_pictures, read_bytes

        images = list(self._numbered(range(len(self.images)), 0))
        if self._is_alone and (image := images[0]).pictures > 1:
            pictures = decode_pictures(io.BytesIO(read_bytes(image.file, image.name)), image.name)
            frames = [each[:2] for each in timed(pictures, 0, self.settings.fps, True, options) if each[2]]
        else:
            frames = [(index, self._time_of(index)) for index in range(images[-1].first + images[-1].pictures)]
        frames = [frame for frame in frames if options.start <= frame[1] < (options.end or math.inf)]
        return Chosen([index for index, _ in frames], [time_s for _, time_s in frames], self._time_of(1))

    def picture_at(self, index: int, options: Options) -> Picture:
        from streampipe.decode.images.reading import decode_image, read_bytes

        path = self.images[index]
        return decode_image(read_bytes(path, str(path)), str(path)).picture

    def path_of(self, index: int) -> Path | None:
        return self.images[index]

    def probe(self, options: Options) -> dict[str, Any]:
        from streampipe.decode.images.reading import decode_pictures, read_bytes
        from streampipe.sources.probing import still_facts

        images = list(self._numbered(range(len(self.images)), 0))
        first = next(decode_pictures(io.BytesIO(read_bytes(images[0].file, images[0].name)), images[0].name))
        codec, frames = Path(images[0].name).suffix[1:].lower() or "image", sum(image.pictures for image in images)
        return still_facts(first.picture.format, codec, frames, first.library)

    @property
    def files(self) -> tuple[Any, ...]:
        return self.images

    def whole_bytes(self) -> int | None:
        return None if len(self.images) > 1 else 0

    def cut(self, options: Options, sizes: list[int], is_enough: Callable[[int, int], bool]) -> list[Any]:
        from streampipe.sources.file.shards import RangeShard

        images = list(self._numbered(range(len(self.images)), 0))
        # A shard's size is counted from the first file, and its place from the first that is in range.
        skipped = next((number for number, image in enumerate(images) if self._is_in_range(image, options)), 0)
        shards, first, nbytes = [], 0, 0
        for number, size in enumerate(sizes, 1):
            nbytes += size
            if is_enough(number - first, nbytes) or number == len(sizes):
                begin = min(first + skipped, len(images) - 1)
                shards.append(RangeShard(first + skipped, number + skipped, (begin, images[begin].first)))
                first, nbytes = number, 0
        return shards

    def with_locations(self, change: Callable[[Any], Any]) -> Self:
        return dataclasses.replace(super().with_locations(change), images=tuple(map(change, self.images)))
