"""Grids of captioned tiles, written by ``torchvision.utils.save_image``."""

import io
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import torchvision.utils

from streampipe.frame import Frame
from streampipe.preprocess.geometry import place
from streampipe.runtime.text import file_stem
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.drawing import draw_caption, render_annotated
from streampipe.saving.rolling import Shelves
from streampipe.saving.sink import Sink, SinkContext
from streampipe.saving.surfaces import Image, Surface

_MOST_TILES_BY_TIME = 120
_MOST_PIXELS = 40_000_000  # in one grid, which ``save_image`` holds twice as floats
_MOST_OPEN = 64


@dataclass
class _Sheet:
    first: Frame
    period: int
    tiles: list[Image] = field(default_factory=list)


class GridSink(Sink):
    def __init__(self, folder: Path, context: SinkContext) -> None:
        self._shelves, self._grid = Shelves(folder, context.quota), context.grid
        self._sheets: dict[Hashable, _Sheet] = {}
        self._encoded(np.zeros((2, 2, 3), np.uint8))  # The first call loads the encoder.

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        grid = self._grid
        for annotated in annotated_frames:
            frame = annotated.frame
            key = frame.source if grid.every_s and not frame.path else None
            period = int(frame.time_s / grid.every_s + 1e-3) if grid.every_s else 0
            if key in self._sheets and self._sheets[key].period != period:
                self._write_sheet(key)
            if key not in self._sheets and len(self._sheets) >= _MOST_OPEN:
                self._write_sheet(next(iter(self._sheets)))
            sheet = self._sheets.setdefault(key, _Sheet(frame, period))
            sheet.tiles.append(tile := self._tile(annotated, frame))
            most = grid.size or (_MOST_TILES_BY_TIME if grid.every_s else math.inf)
            if len(sheet.tiles) >= most or (len(sheet.tiles) + 1) * tile.size > 3 * _MOST_PIXELS:
                self._write_sheet(key)
        if not (grid.size or grid.every_s):
            self.finish()

    def finish(self) -> None:
        for key in list(self._sheets):
            self._write_sheet(key)

    def _tile(self, annotated: AnnotatedFrame, frame: Frame) -> Image:
        if isinstance(frame.placement, str):
            tile = render_annotated(annotated, place(frame.size, None, "stretch"), self._grid.tile or 640)
        else:
            tile = render_annotated(annotated, frame.placement, self._grid.tile)
        draw_caption(Surface(tile), annotated)
        return tile

    def _write_sheet(self, key: Hashable) -> None:
        sheet = self._sheets.pop(key)
        name = f"{file_stem(sheet.first.source)}-{sheet.first.index:06d}.{self._grid.format}"
        self._shelves.add(name, self._encoded(self._laid_out(sheet.tiles)), sheet.first)
        self.files += 1

    def _encoded(self, sheet: Image) -> bytes:
        """Half floats hold every 8-bit level, and halve the work, as does memory in HWC order."""
        data, grid = io.BytesIO(), torch.from_numpy(sheet).half().div_(255).permute(2, 0, 1)
        torchvision.utils.save_image(grid, data, format=self._grid.format.replace("jpg", "jpeg"))
        return data.getvalue()

    def _laid_out(self, tiles: list[Image]) -> Image:
        """As ``make_grid`` would, but with tiles of any size."""
        gap = self._grid.padding if len(tiles) > 1 else 0
        height, width = (max(tile.shape[axis] for tile in tiles) + gap for axis in (0, 1))
        columns = min(self._grid.columns or math.ceil(math.sqrt(len(tiles))), len(tiles))
        sheet = np.zeros((math.ceil(len(tiles) / columns) * height + gap, columns * width + gap, 3), np.uint8)
        for i, tile in enumerate(tiles):
            top, left = i // columns * height + gap, i % columns * width + gap
            sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        return sheet
