"""What the ``model`` stage does with one batch."""

import dataclasses
import itertools
import time

import numpy as np
import torch

from streampipe.batch.making import preprocess_now
from streampipe.frame import Batch, Frame, crop
from streampipe.inference.models.base import Model
from streampipe.inference.result import Result
from streampipe.inference.tiles import merged, tiles_of
from streampipe.inference.wanted import Wanted
from streampipe.options.pipeline import Options
from streampipe.preprocess.arrays import from_array
from streampipe.preprocess.crops import Cropper
from streampipe.preprocess.devices import make_preprocessor
from streampipe.preprocess.geometry import Region
from streampipe.preprocess.gpu.streams import beside_caller

_TILES_AT_ONCE = 16
_TILES_AT_ONCE_ON_A_CPU = 2  # More would only push the network's layers out of the cache.


class Finder:
    def __init__(self, model: Model, options: Options) -> None:
        self.model, self._options = model, options
        self._wanted = Wanted(options.threshold, options.classes, model.head.names)
        self._cropper = Cropper(options) if options.tiles else None

    def __call__(self, batch: Batch) -> list[Result]:
        with beside_caller(batch.device, "model"):
            return self._find(batch)

    def _find(self, batch: Batch) -> list[Result]:
        if not self._options.tiles:
            return self.model.find(batch, self._wanted)
        at_once = _TILES_AT_ONCE_ON_A_CPU if batch.device.type == "cpu" else _TILES_AT_ONCE
        return [self._find_in_tiles(frame, self.model.fixed_batch or at_once) for frame in batch.frames]

    def _find_in_tiles(self, frame: Frame, at_once: int) -> Result:
        assert self._options.tiles and self._cropper
        regions: list[Region] = tiles_of(frame.known_placement().window, self._options.tiles)
        frame = dataclasses.replace(frame, picture=frame.picture.whole())
        results = []
        for start in range(0, len(regions), at_once):
            tiles = crop(self._cropper, [frame], [regions[start : start + at_once]])
            results += self.model.find(tiles, self._wanted, are_tiles=True)
        return merged(results, regions)

    def warm_up(self) -> None:
        """A model's first call is far slower than the rest. It also shows at once whether its output is understood."""
        if self._may_warm_up and self.model.warm_up_s is None:
            batch = self._blank_batch()
            began_s = time.monotonic()
            self._try_on(batch)
            self.model.warm_up_s = time.monotonic() - began_s

    def warm_up_thread(self, *, for_every_size: bool) -> None:
        """On a card, torch chooses its kernels anew on each thread and for each size of batch, which takes long."""
        if self._may_warm_up:
            batch = self._blank_batch()
            for count in range(len(batch), 0, -1) if for_every_size else [len(batch)]:
                self._try_on(batch.part(list(range(count))))

    @property
    def _may_warm_up(self) -> bool:
        return self.model.warms_up and not self._options.clip

    def _blank_batch(self) -> Batch:
        size = (self._options.tiles,) * 2 if self._options.tiles else (1080, 1920)
        pictures = [from_array(np.zeros((*size, 3), np.uint8))] * self._options.batch_size
        batch = preprocess_now(make_preprocessor(self._options, None), pictures, itertools.count())
        if batch.device.type == "cuda":  # The weights may still be on their way.
            torch.cuda.synchronize(batch.device)
        return batch

    def _try_on(self, batch: Batch) -> None:
        with beside_caller(batch.device, "model"):
            self.model.find(batch, self._wanted)
