"""Frames as a torch ``IterableDataset``."""

import dataclasses
import random
from collections.abc import Iterator
from typing import Any, Unpack

import torch

from streampipe.errors import ConfigError
from streampipe.options.checks import boolean, whole
from streampipe.options.keywords import DatasetKeywords
from streampipe.options.pipeline import Options, for_dataset
from streampipe.options.signatures import documented
from streampipe.options.source import Sources
from streampipe.pipeline import Pipeline
from streampipe.preprocess.startup import load_kernel
from streampipe.sources.base import ResolvedSource
from streampipe.sources.images import ImageSource
from streampipe.sources.packs import PackSource
from streampipe.training.cores import own_cores
from streampipe.training.labels import Catalogue, Labelling
from streampipe.training.samples import Sample
from streampipe.training.shares import Census, Place, by_size
from streampipe.training.shuffling import JoinedImages, through_buffer

_BATCH = 8  # inside: it shares out the cost of a hand-over


def _world() -> tuple[int, int] | None:
    distributed = torch.distributed
    return (
        (distributed.get_rank(), distributed.get_world_size())
        if distributed.is_available() and distributed.is_initialized()
        else None
    )


@documented(DatasetKeywords, Options)
class FrameDataset(torch.utils.data.IterableDataset[Sample]):
    """Dicts of ``image``, ``path``, ``source``, ``index`` and ``time_s``: every frame or clip once an epoch.

    ``labels`` adds ``label``: it is "folder", as in ``ImageFolder``, a dict, or a function of the path.
    ``shuffle`` mixes images fully, and videos' frames within a buffer; a number sets that buffer's length.
    ``clips_per_video`` draws so many clips at random from each video in each epoch, in place of all of them.
    ``rank`` and ``world_size`` default to those of ``torch.distributed``. Unless ``even`` is false, all ranks get
    equally many samples, for which a few are repeated.
    """

    def __init__(
        self,
        sources: Sources,
        *,
        labels: Labelling = None,
        shuffle: bool | int = False,
        clips_per_video: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        even: bool = True,
        **options: Unpack[DatasetKeywords],
    ) -> None:
        self._options, checked = options, for_dataset(options, "FrameDataset")
        self._shuffle = shuffle if isinstance(shuffle, bool) else whole(1, 10**7)("shuffle", shuffle)
        self._even, self._clip = boolean("even", even), checked.clip
        if clips_per_video is not None and (not checked.clip or checked.clip_hop):
            raise ConfigError("clips_per_video needs clip, and takes the place of clip_hop")
        self._clips_per_video = None if clips_per_video is None else whole(1, 10**5)("clips_per_video", clips_per_video)
        self._catalogue = Catalogue(sources, checked, labels)
        for source in self._catalogue.sources:
            source.check_found()
            if not source.is_stored:
                raise ConfigError(f"{source.label}: a dataset needs files, which can be read again; use a Pipeline")
        self.classes = self._catalogue.classes
        self._joined = JoinedImages(self._catalogue.sources, checked, joins=bool(shuffle) and not checked.clip)
        self._sizes = [source.whole_bytes() for source in self._joined.sources]
        self._census = Census(checked, self._clips_per_video)
        self._given = None
        if (rank, world_size) != (None, None):
            size = whole(1, 10**6)("world_size", world_size)
            self._given = whole(0, size - 1)("rank", rank), size
        self._world = _world()
        self._epoch = self._epoch_set = 0
        load_kernel()  # Here, or each worker would in each epoch, and the first time all would compile it.

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker is no member of the process group, so it is told its rank."""
        return self.__dict__ | {"_world": _world() or self._world}

    def __len__(self) -> int:
        """This rank's samples in an epoch. The first call opens every video."""
        total = sum(self._census.count(source) or 0 for source in self._joined.sources)
        return len(self._place()._replace(worker=0, workers=1).span(total, even=self._even))

    def set_epoch(self, epoch: int) -> None:
        """Call this before each epoch to deal the ranks other samples, and with ``seed`` for other random draws."""
        self._epoch = self._epoch_set = epoch

    def __iter__(self) -> Iterator[Sample]:
        place, seed = self._place(), self._options.get("seed")
        # Without a seed, torch's generator decides, which a DataLoader seeds anew for each worker and epoch.
        draws = random.Random(f"{int(torch.randint(2**62, ())) if seed is None else seed} {self._epoch}")
        self._epoch += 1
        options = {"workers": own_cores(), **self._options, "seed": draws.getrandbits(62)}
        if (self._clips_per_video or 0) > 1:  # They may overlap.
            options["clip_hop"] = 1
        draws.seed(f"{draws.random()} {place.rank} {place.worker}")
        sources = self._share(place, draws)
        is_mixed = self._clips_per_video == 1 or (len(sources) == 1 and sources[0].shuffle_seed is not None)
        if not self._shuffle or (self._shuffle is True and is_mixed):
            return self._samples(sources, options | {"batch_size": 1 if self._clip else _BATCH})
        # One row a batch, or each sample in the buffer would keep its whole batch's memory.
        return through_buffer(self._samples(sources, options), None if self._shuffle is True else self._shuffle, draws)

    def _place(self) -> Place:
        worker = torch.utils.data.get_worker_info()
        rank, ranks = self._given or _world() or self._world or (0, 1)
        return Place(rank, ranks, worker.id, worker.num_workers) if worker else Place(rank, ranks)

    def _share(self, place: Place, draws: random.Random) -> list[ResolvedSource]:
        """This process's sources, in the order to read them in."""
        sources = list(self._joined.sources)
        if self._shuffle and not self._clip:
            sources = [_in_any_order(source, draws) for source in sources]
        if place.ranks == 1 and not self._clip:
            sources = by_size(sources, self._sizes, place)
        else:
            # A cache holds each process's own share, so that must stay the same.
            epoch = 0 if self._options.get("cache") else self._epoch_set
            common = random.Random(f"{self._options.get('seed')} {epoch}")
            if self._shuffle:
                common.shuffle(sources)
            seeds = common.getrandbits(62), draws.getrandbits(62)
            sources = list(self._census.share(sources, place, *seeds, even=self._even))
        if self._shuffle:
            draws.shuffle(sources)
        return sources

    def _samples(self, sources: list[ResolvedSource], options: dict[str, Any]) -> Iterator[Sample]:
        labels = self._catalogue.labels
        for batch in Pipeline(sources, **options) if sources else ():
            for row, (image, frame) in enumerate(zip(batch.tensor, batch.frames, strict=True)):
                source, index, time_s = self._joined.as_given(frame)
                path = self._catalogue.path_of(frame)
                sample = Sample(image=image, source=source, index=index, time_s=time_s, path=path)
                if labels:
                    sample["label"] = labels[path]
                if batch.clips:
                    sample["indices"] = torch.tensor([each.index for each in batch.clips[row]])
                yield sample


def _in_any_order(source: ResolvedSource, draws: random.Random) -> ResolvedSource:
    can_shuffle = isinstance(source, ImageSource | PackSource)
    return dataclasses.replace(source, shuffle_seed=draws.getrandbits(62)) if can_shuffle else source
