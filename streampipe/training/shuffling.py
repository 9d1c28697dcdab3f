"""Shuffling: images fully, as they can be read in any order, and a video's frames within a buffer."""

import dataclasses
import random
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from streampipe.errors import SourceError
from streampipe.frame import Frame
from streampipe.options.pipeline import Options
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.image_task import IMAGES_PER_S
from streampipe.sources.images import ImageSource
from streampipe.training.samples import Sample

_BUFFER_BYTES, _LONGEST_BUFFER = 256 << 20, 4096
_ALL_IMAGES = "/images/"  # No file or folder has this name.


class JoinedImages:
    """Makes one source of several of images, so that they can be shuffled together, and undoes that for each frame."""

    def __init__(self, sources: list[ResolvedSource], options: Options, *, joins: bool) -> None:
        self.sources, self._names, self._firsts = sources, list[str](), list[int]()
        images = [source for source in sources if isinstance(source, ImageSource)]
        if not joins or len(images) < 2 or options.start or options.end:
            return
        counts = {source.name: source.count_pictures() for source in images}
        treatment = images[0].settings.fps, images[0].settings.roi
        parts = [
            source
            for source in images
            if (source.settings.fps, source.settings.roi) == treatment
            and (len(source.images) > 1 or counts[source.name] == 1)  # An animation by itself has its own times.
        ]
        if len(parts) > 1:
            self._names = [source.name for source in parts]
            self._firsts = [0, *accumulate(counts[name] for name in self._names)]
            self._per_s = treatment[0] or IMAGES_PER_S
            files, joined = tuple(file for source in parts for file in source.images), set(self._names)
            whole = dataclasses.replace(parts[0], name=_ALL_IMAGES, images=files)
            self.sources = [whole, *(source for source in sources if source.name not in joined)]

    def as_given(self, frame: Frame) -> tuple[str, int, float]:
        """Its source, index and time."""
        if frame.source != _ALL_IMAGES or not self._names:
            return frame.source, frame.index, frame.time_s
        number = bisect_right(self._firsts, frame.index) - 1
        index = frame.index - self._firsts[number]
        return self._names[number], index, index / self._per_s


def through_buffer(samples: Iterator[Sample], length: int | None, draws: random.Random) -> Iterator[Sample]:
    buffer: list[Sample] = []
    failure = None
    try:
        for sample in samples:
            buffer.append(sample)
            if len(buffer) >= (length or min(_BUFFER_BYTES / max(sample["image"].nbytes, 1), _LONGEST_BUFFER)):
                i = draws.randrange(len(buffer))
                buffer[i], buffer[-1] = buffer[-1], buffer[i]
                yield buffer.pop()
    except SourceError as error:  # It comes after the last frame, so the buffer is still owed.
        failure = error
    draws.shuffle(buffer)
    yield from buffer
    if failure:
        raise failure
