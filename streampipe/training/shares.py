"""Dealing a dataset's samples out among ranks and their workers."""

import dataclasses
import heapq
import random
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from streampipe.batch.clips import GapFinder, unbroken_runs
from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.runtime.events import log
from streampipe.runtime.state import SourceState
from streampipe.sources.base import ResolvedSource
from streampipe.sources.chosen import Chosen
from streampipe.sources.file.shards import RoundRobinShard, WantedShard


class Place(NamedTuple):
    """Which process this is."""

    rank: int
    ranks: int
    worker: int = 0
    workers: int = 1

    def span(self, total: int, *, even: bool) -> range:
        """Its own among so many samples. Ranks overlap by as few as it takes to make them ``even``."""
        rank, ranks, worker, workers = self
        if even:
            count = -(-total // ranks)
            own = range(first := rank * (total - count) // max(ranks - 1, 1), first + count)
        else:
            own = range(rank * total // ranks, (rank + 1) * total // ranks)
        return own[worker * len(own) // workers : (worker + 1) * len(own) // workers]


def by_size(sources: list[ResolvedSource], sizes: list[int | None], place: Place) -> list[ResolvedSource]:
    """No file need be opened for this. Small ones go whole to the worker that has least, and large ones are split."""
    if place.workers == 1:
        return list(sources)
    loads, mine = [(0, worker) for worker in range(place.workers)], []
    largest = sum(size or 0 for size in sizes) / (4 * place.workers)
    for number, (source, size) in enumerate(zip(sources, sizes, strict=True)):
        if size is None or size > largest:
            mine.append(dataclasses.replace(source, shard=RoundRobinShard(place.worker + number, place.workers)))
        else:
            load, least = loads[0]
            heapq.heapreplace(loads, (load + size + 1, least))
            mine += [source] * (least == place.worker)
    return mine


class Census:
    """Counts each source's samples, and has a source deliver some of them. Only the counts are kept."""

    def __init__(self, options: Options, clips_per_video: int | None) -> None:
        self._options, self._clips_per_video = options, clips_per_video
        self._counts: dict[str, int | None] = {}

    def count(self, source: ResolvedSource) -> int | None:
        """None if it cannot be read."""
        if self._clips_per_video:
            return self._clips_per_video
        if source.name not in self._counts:
            try:
                self._counts[source.name] = count = len(self._samples(source, source.chosen(self._options)))
                if not count and self._options.clip:
                    log.warning("%s: is shorter than a clip, so it gives none", source.label)
            except SourceError:
                self._counts[source.name] = None
        return self._counts[source.name]

    def share(
        self, sources: list[ResolvedSource], place: Place, common_seed: int, own_seed: int, *, even: bool
    ) -> Iterator[ResolvedSource]:
        """All processes must give the same ``sources`` and ``common_seed``. Each rank meets those that are bad."""
        counts = [self.count(source) for source in sources]
        span, first = place.span(sum(filter(None, counts)), even=even), 0
        for source, count in zip(sources, counts, strict=True):
            own = range(max(span.start - first, 0), min(span.stop - first, count or 0))
            if (count is None and place.worker == 0) or (len(own) == count != 0 and not self._options.clip):
                yield source
            elif own:
                yield dataclasses.replace(source, plan=partial(self._narrowed, own, common_seed, own_seed))
            first += count or 0

    def _narrowed(
        self, own: range, common_seed: int, own_seed: int, source: ResolvedSource, state: SourceState
    ) -> ResolvedSource:
        chosen = source.chosen(self._options)
        if self._clips_per_video:
            samples = self._random_clips(source, chosen, len(own), random.Random(f"{own_seed} {source.name}"))
        else:
            samples = self._samples(source, chosen)
            if len(samples) != self.count(source):
                raise SourceError(f"{source.label}: has changed since its frames were counted")
            if source.shuffle_seed is not None:
                random.Random(common_seed).shuffle(samples)
            samples = samples[own.start : own.stop]
        state.clips = samples if self._options.clip else None
        if self._clips_per_video and self._options.cache:  # The whole file is kept, for other epochs' clips.
            return source
        wanted = tuple(sorted({index for sample in samples for index in sample}))
        return dataclasses.replace(source, shard=WantedShard(wanted, chosen.listing))

    def _runs(self, source: ResolvedSource, chosen: Chosen) -> list[Sequence[int]]:
        return list(unbroken_runs(chosen.indices, chosen.times_s, GapFinder(source.settings.fps, chosen.interval_s)))

    def _samples(self, source: ResolvedSource, chosen: Chosen) -> list[Sequence[int]]:
        """The indices of each one's frames."""
        if not (length := self._options.clip):
            return list(zip(chosen.indices))
        hop = self._options.clip_hop or length
        runs = self._runs(source, chosen)
        return [run[first : first + length] for run in runs for first in range(0, len(run) - length + 1, hop)]

    def _random_clips(
        self, source: ResolvedSource, chosen: Chosen, count: int, draws: random.Random
    ) -> list[Sequence[int]]:
        length, runs = self._options.clip or 1, self._runs(source, chosen)
        if starts := [(run, first) for run in runs for first in range(len(run) - length + 1)]:
            return [run[first : first + length] for run, first in draws.choices(starts, k=count)]
        longest = max(runs, key=len)
        if not longest:
            raise SourceError(f"{source.label}: has no frames between start and end")
        log.warning("%s: is shorter than a clip, so its last frame is repeated", source.label)
        return [[*longest, *[longest[-1]] * (length - len(longest))]] * count
