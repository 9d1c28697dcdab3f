"""A video's frames by number or by time."""

import dataclasses
import io
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, SupportsIndex, Unpack

import numpy as np
import torch

from streampipe.errors import ConfigError, SourceError, bad_choice
from streampipe.frame import Batch
from streampipe.options import checks
from streampipe.options.definition import from_mapping
from streampipe.options.keywords import StrPath, VideoKeywords
from streampipe.options.pipeline import Options
from streampipe.options.signatures import documented
from streampipe.options.source import Source
from streampipe.pipeline import Pipeline
from streampipe.preprocess.gpu.loans import finished
from streampipe.sources.file.numbering import EPSILON_S
from streampipe.sources.file.shards import WantedShard
from streampipe.sources.file.tolerance import cheapest_near
from streampipe.sources.resolve import resolve
from streampipe.sources.video import VideoFile, WebStream
from streampipe.training.cores import own_cores

_LARGEST_BATCH = 4096
_MOST_BYTES_AHEAD = 256 << 20  # for a caller who asks for one frame after another


class NoSuchFrame(ConfigError, IndexError):
    pass


def _location(source: Any) -> Any:
    """What can be opened again and again, also in another process."""
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not hasattr(source, "read"):
        return source
    if isinstance(source, io.BufferedReader) and isinstance(source.name, str) and os.path.isfile(source.name):
        return source.name
    if source.seekable():
        source.seek(0)
    return source.read()


@documented(VideoKeywords, Options)
class Video:
    """``video[40]``, ``video[[90, 3]]``, ``video[10:50:2]``, ``at`` and ``sample`` each give a ``Batch``.

    ``source`` is a path, a URL, bytes or a file object. Nothing stays open between calls, so it can be pickled, and
    used from several threads or in a DataLoader's workers.
    """

    def __init__(self, source: StrPath | bytes | io.IOBase, **options: Unpack[VideoKeywords]) -> None:
        for name in options.keys() - VideoKeywords.__annotations__.keys():
            raise bad_choice("option of Video", name, VideoKeywords.__annotations__)
        self._options, location = options, _location(source)
        self._data = location if isinstance(location, bytes) else None
        found, *others = resolve(
            Source(io.BytesIO() if self._data is not None else location), from_mapping(Options, options)
        )
        found.check_found()
        if others or not isinstance(found, VideoFile | WebStream):
            raise ConfigError(f"{found.label}: Video takes one video file; for anything else, use a Pipeline")
        location = found.location.absolute() if isinstance(found.location, Path) else found.location
        self._file = VideoFile(found.name, dataclasses.replace(found.settings, location=location, live=False))
        self._listing = self._source().listing()
        self._size: tuple[int, int] | None = None
        self._ahead: dict[int, Batch] = {}
        self._next_index, self._run_length = -1, 1

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_ahead": {}}

    def __repr__(self) -> str:
        return f"Video({self._file.name!r}, {len(self):,} frames, {self.duration_s:.2f} s)"

    def __len__(self) -> int:
        return int(self._listing.indices[-1]) + 1

    @property
    def duration_s(self) -> float:
        """To the end of the last frame, which is taken to last as long as the frames do on average."""
        first_s, last_s = self._listing.times_s[[0, -1]].tolist()
        return last_s + ((last_s - first_s) / (len(self) - 1) if len(self) > 1 else self._listing.rate.interval_s)

    @property
    def fps(self) -> float:
        """The average."""
        return round(len(self) / self.duration_s, 6)

    @property
    def size(self) -> tuple[int, int]:
        """The first frame's height and width, as displayed."""
        if self._size is None:
            source = self._source(int(self._listing.indices[0]))
            (batch,) = Pipeline([source], size=1, workers=1, pin_memory=False)
            self._size = batch.frames[0].size
        return self._size

    def __iter__(self) -> Iterator[Batch]:
        """Every frame, each in a batch of its own."""
        return iter(self._pipeline(self._source(), 1))

    def __getitem__(self, which: SupportsIndex | slice | Sequence[int] | Any) -> Batch:
        if isinstance(which, slice):
            which = range(len(self))[which]
        which = which.tolist() if hasattr(which, "tolist") else which
        if isinstance(which, Sequence):
            return self._fetch(lambda: [self._index_of(each) for each in which])
        return self._one(self._index_of(which))

    def at(self, time_s: float | Sequence[float] | Any, *, tolerance_s: float = 0.0) -> Batch:
        """The frame that is on screen at a time, or at each of several.

        With ``tolerance_s``, a frame may move so far if that makes it cheaper to decode.
        """
        try:
            times_s = np.array(time_s, float).reshape(-1)
        except (TypeError, ValueError):
            raise ConfigError(f"at takes a time in seconds, or a list of those, not {time_s!r}") from None
        for each in times_s[~((times_s >= 0) & (times_s < self.duration_s - EPSILON_S))][:1]:
            raise NoSuchFrame(f"{self._file.label}: has no frame at {each:g} s, as it lasts {self.duration_s:g} s")
        return self._fetch(partial(self._on_screen, times_s, tolerance_s))

    def sample(self, count: int, *, tolerance_s: float = 0.0) -> Batch:
        """So many frames, evenly spaced in time from the first to the last. One alone is from the middle."""
        count = checks.whole(1, 10**6)("count", count)
        shares = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        return self._fetch(lambda: self._on_screen(shares * self._listing.times_s[-1], tolerance_s))

    def _index_of(self, number: Any) -> int:
        if isinstance(number, bool) or not hasattr(number, "__index__"):
            raise ConfigError(f"a frame's number must be whole, not {number!r}; for a time, use at()")
        if not -len(self) <= (index := operator.index(number)) < len(self):
            raise NoSuchFrame(f"{self._file.label}: has no frame {index}, as it has {len(self):,} frames")
        return index % len(self)

    def _on_screen(self, times_s: Any, tolerance_s: float) -> list[int]:
        listing, tolerance_s = self._listing, checks.not_negative("tolerance_s", tolerance_s)
        rows = np.maximum(np.searchsorted(listing.times_s, times_s + EPSILON_S, "right") - 1, 0)
        rising, first, place = np.unique(rows, return_index=True, return_inverse=True)
        moved = cheapest_near(listing, rising.tolist(), times_s[first].tolist(), tolerance_s, self._source().open)
        return listing.indices[np.array(moved, int)[place]].tolist()

    def _one(self, index: int) -> Batch:
        """Frames that are asked for one after another are read in ever longer runs, or each would cost half a GOP."""
        is_next, self._next_index = index == self._next_index, index + 1
        if batch := self._ahead.pop(index, None):
            return batch
        count = min(2 * self._run_length if is_next else 1, len(self) - index)
        try:
            batch, *later = self._read(list(range(index, index + count)), 1)
        except SourceError:  # The damage may lie past this frame.
            if count == 1:
                raise
            batch, later = self._read([index], 1)[0], []
        nbytes = batch.tensor.nbytes + batch.frames[0].picture.nbytes
        self._ahead = {each.frames[0].index: each for each in later}
        self._run_length = max(min(1 + len(later), _MOST_BYTES_AHEAD // (2 * nbytes)), 1)
        return batch

    def _fetch(self, choose: Callable[[], list[int]]) -> Batch:
        if not (indices := choose()):
            return self._fetch(lambda: [0]).part([])
        wanted = sorted(set(indices))
        batches = self._read(wanted, min(len(wanted), _LARGEST_BATCH))
        frames = [frame for batch in batches for frame in batch.frames]
        listing = self._listing
        if listing.is_from_index and not np.allclose(
            listing.times_s[wanted], [each.time_s for each in frames], 0, EPSILON_S
        ):
            self._listing = self._source().listing(trusts_index=False)
            return self._fetch(choose)
        if len(batches) == 1 and indices == wanted:
            return batches[0]
        if len({batch.tensor.shape[1:] for batch in batches}) > 1:
            raise ConfigError(f"{self._file.label}: these frames differ in size: set size, or ask for them singly")
        rows = np.searchsorted(wanted, indices).tolist()
        tensor = torch.cat([batch.tensor for batch in batches]) if len(batches) > 1 else batches[0].tensor
        return Batch(finished(tensor[rows]), [frames[row] for row in rows])

    def _read(self, wanted: list[int], batch_size: int) -> list[Batch]:
        batches = list(self._pipeline(self._source(*wanted), batch_size))
        if lost := set(wanted) - {frame.index for batch in batches for frame in batch.frames}:
            raise SourceError(
                f"{self._file.label}: frame {min(lost)} is lost, or the file has changed since it was opened"
            )
        return batches

    def _source(self, *wanted: int) -> VideoFile:
        file = self._file if self._data is None else self._file.with_locations(lambda _: io.BytesIO(self._data or b""))
        return dataclasses.replace(file, shard=WantedShard(wanted, self._listing)) if wanted else file

    def _pipeline(self, source: VideoFile, batch_size: int) -> Pipeline:
        options: Any = {"workers": own_cores(), **self._options}
        return Pipeline([source], batch_size=batch_size, **options)
