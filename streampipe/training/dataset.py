"""Frames as a torch ``IterableDataset``."""

import dataclasses
import heapq
import os
import random
from collections.abc import Iterator
from typing import Any, Unpack

import torch

from streampipe.errors import ConfigError, SourceError
from streampipe.options.checks import whole
from streampipe.options.keywords import DatasetKeywords
from streampipe.options.pipeline import Options, for_dataset
from streampipe.options.signatures import documented
from streampipe.options.source import Sources
from streampipe.pipeline import Pipeline
from streampipe.runtime.cores import usable_cores
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.shards import RoundRobinShard
from streampipe.sources.resolve import listed, resolve
from streampipe.training.samples import Sample

_SHUFFLE_BYTES = 256 << 20
_MOST_SHUFFLED = 4096
_BATCH = 8  # inside: it shares out the cost of a hand-over


def _world() -> tuple[int, int] | None:
    distributed = torch.distributed
    return (
        (distributed.get_rank(), distributed.get_world_size())
        if distributed.is_available() and distributed.is_initialized()
        else None
    )


def _share(sources: list[ResolvedSource], sizes: list[int | None], shard: int, shards: int) -> list[ResolvedSource]:
    """Small files go whole to the shard that has least; what is too large for that is split among all."""
    if shards == 1:
        return list(sources)
    loads, mine, largest = (
        [(0, number) for number in range(shards)],
        [],
        sum(size or 0 for size in sizes) / (4 * shards),
    )
    for number, (source, size) in enumerate(zip(sources, sizes, strict=True)):
        if size is None or size > largest:
            mine.append(dataclasses.replace(source, shard=RoundRobinShard(shard + number, shards)))
        else:
            load, least = loads[0]
            heapq.heapreplace(loads, (load + size + 1, least))
            mine += [source] * (least == shard)
    return mine


@documented(DatasetKeywords, Options)
class FrameDataset(torch.utils.data.IterableDataset[Sample]):
    """Dicts of ``image``, ``source``, ``index`` and ``time_s``: every frame once an epoch, across workers and ranks.

    ``shuffle`` mixes the order of the files, and the frames within a buffer; a number sets that buffer's length.
    ``rank`` and ``world_size`` default to those of ``torch.distributed``.
    """

    def __init__(
        self,
        sources: Sources,
        *,
        shuffle: bool | int = False,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[DatasetKeywords],
    ) -> None:
        self._sources = resolve(listed(sources), for_dataset(options, "FrameDataset"))
        self._options = options
        self._shuffle = shuffle if isinstance(shuffle, bool) else whole(1, 10**7)("shuffle", shuffle)
        for source in self._sources:
            source.check_found()
            if not source.is_stored:
                raise ConfigError(f"{source.label}: a dataset needs files, which can be read again; use a Pipeline")
        self._sizes = [source.whole_bytes() for source in self._sources]
        self._given = None
        if (rank, world_size) != (None, None):
            size = whole(1, 10**6)("world_size", world_size)
            self._given = whole(0, size - 1)("rank", rank), size
        self._world = _world()
        self._epoch = 0

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker is no member of the process group, so it is told its rank."""
        return self.__dict__ | {"_world": _world() or self._world}

    def set_epoch(self, epoch: int) -> None:
        """With ``seed``, call this before each epoch for other random draws than the last one's."""
        self._epoch = epoch

    def __iter__(self) -> Iterator[Sample]:
        rank, ranks = self._given or _world() or self._world or (0, 1)
        worker = torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        sources = _share(self._sources, self._sizes, rank * workers + number, ranks * workers)
        seed = self._options.get("seed")
        # Without a seed, torch's generator decides, which a DataLoader seeds anew for each worker and epoch.
        draws = random.Random(f"{int(torch.randint(2**62, ())) if seed is None else seed} {self._epoch}")
        self._epoch += 1
        processes = workers * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        options = {"workers": max(usable_cores() // processes, 1), **self._options, "seed": draws.getrandbits(62)}
        if not self._shuffle:
            return _samples(sources, options | {"batch_size": _BATCH})
        draws.seed(f"{draws.random()} {rank} {number}")
        draws.shuffle(sources)
        # One frame a batch, or each frame in the buffer would keep its whole batch's memory.
        return _shuffled(_samples(sources, options), None if self._shuffle is True else self._shuffle, draws)


def _samples(sources: list[ResolvedSource], options: dict[str, Any]) -> Iterator[Sample]:
    for batch in Pipeline(sources, **options) if sources else ():
        for image, frame in zip(batch.tensor, batch.frames, strict=True):
            yield Sample(image=image, source=frame.source, index=frame.index, time_s=frame.time_s)


def _shuffled(samples: Iterator[Sample], length: int | None, draws: random.Random) -> Iterator[Sample]:
    buffer: list[Sample] = []
    failure = None
    try:
        for sample in samples:
            buffer.append(sample)
            if len(buffer) >= (length or min(_SHUFFLE_BYTES / max(sample["image"].nbytes, 1), _MOST_SHUFFLED)):
                i = draws.randrange(len(buffer))
                buffer[i], buffer[-1] = buffer[-1], buffer[i]
                yield buffer.pop()
    except SourceError as error:  # It comes after the last frame, so the buffer is still owed.
        failure = error
    draws.shuffle(buffer)
    yield from buffer
    if failure:
        raise failure
