"""Overlapping tiles of a picture, and one result from theirs."""

import itertools
import math
from typing import Any

import numpy as np

from streampipe.errors import ConfigError
from streampipe.inference.boxes import areas, have_same_label, joined, overlaps, pairs_of
from streampipe.inference.masks import union
from streampipe.inference.result import Result
from streampipe.preprocess.geometry import Region

_LEAST_OVERLAP = 0.15  # of a tile. A smaller object is whole in at least one.
_SAME_OBJECT = 0.5  # IoU, within the part that two tiles share
_SEAM = 0.01  # of a tile: a box this near to an inner edge may have been cut by it


def _starts(low: int, high: int, side: int) -> list[int]:
    steps = math.ceil(max(high - low - side, 0) / (side * (1 - _LEAST_OVERLAP)))
    return [low + round((high - low - side) * step / steps) for step in range(steps + 1)] if steps else [low]


def tiles_of(window: Region, side: int) -> list[Region]:
    """All of one size, and evenly spread."""
    x1, y1, x2, y2 = window
    return [(x, y, min(x + side, x2), min(y + side, y2)) for y in _starts(y1, y2, side) for x in _starts(x1, x2, side)]


def _pairs(result: Result, rows: tuple[Any, Any], shared: Any) -> list[tuple[int, int]]:
    """The objects that two tiles both show, judged by what lies in their ``shared`` box."""
    low, high = np.tile(shared[:2], 2), np.tile(shared[2:], 2)
    first, second = (each[areas(result.boxes[each].clip(low, high)) > 0] for each in rows)
    fits = overlaps(result.boxes[first].clip(low, high), result.boxes[second].clip(low, high))
    fits *= have_same_label(result, first, result, second)
    return [(int(first[i]), int(second[j])) for i, j in pairs_of(fits, _SAME_OBJECT)]


def _groups(result: Result, tiles: Any, tile_of: Any) -> list[list[int]]:
    group_of = [[row] for row in range(len(tile_of))]
    rows = {tile: (tile_of == tile).nonzero()[0] for tile in np.unique(tile_of).tolist()}
    for a, b in itertools.combinations(rows, 2):
        shared = np.concatenate([np.maximum(tiles[a, :2], tiles[b, :2]), np.minimum(tiles[a, 2:], tiles[b, 2:])])
        for one, other in _pairs(result, (rows[a], rows[b]), shared) if (shared[2:] > shared[:2]).all() else ():
            both = group_of[one] + group_of[other]
            if len(set(tile_of[both])) == len(both):  # What one tile told apart stays apart.
                for row in both:
                    group_of[row] = both
    return list({id(group): group for group in group_of}.values())


def merged(results: list[Result], regions: list[Region]) -> Result:
    """An object is taken from the tile that scored it best, of those that show it whole.

    One that no tile shows whole gets the union of its boxes and of its masks.
    """
    if any(result.count > len(result.boxes) for result in results):
        raise ConfigError("tiles needs a model that finds objects, and this one classifies whole pictures")
    every, tiles = joined(results), np.array(regions, float)
    tile_of = np.repeat(np.arange(len(results)), [len(result.boxes) for result in results])
    is_inner = np.hstack([tiles[:, :2] > tiles[:, :2].min(axis=0), tiles[:, 2:] < tiles[:, 2:].max(axis=0)])
    is_near = np.abs(every.boxes - tiles[tile_of]) <= _SEAM * np.max(tiles[0, 2:] - tiles[0, :2])
    is_past = (every.boxes - tiles[tile_of]) * (-1, -1, 1, 1) > 0
    is_cut = ((is_near | is_past) & is_inner[tile_of]).any(axis=1).tolist()
    scores = [0.0] * every.count if every.scores is None else every.scores.tolist()

    groups = [sorted(group, key=lambda row: (is_cut[row], -scores[row])) for group in _groups(every, tiles, tile_of)]
    groups.sort(key=lambda group: -scores[group[0]])
    result = every[np.array([group[0] for group in groups], int)]
    for i, group in enumerate(groups):
        if is_cut[group[0]] and len(group) > 1:
            result.boxes[i] = [*every.boxes[group, :2].min(axis=0), *every.boxes[group, 2:].max(axis=0)]
            if (masks := result.mask_patches) and (parts := every.mask_patches):
                masks.patches[i] = union([parts.patches[row] for row in group])
    return result
