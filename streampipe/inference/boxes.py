"""Arithmetic on boxes, and putting results together."""

import itertools
from typing import Any

import numpy as np

from streampipe.inference.masks import Masks
from streampipe.inference.result import Result


def areas(boxes: Any) -> Any:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def overlaps(first: Any, second: Any) -> Any:
    """The IoU of each with each."""
    a, b = first[:, None], second[None]
    common = areas(np.concatenate([np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])], axis=-1))
    return common / np.maximum(areas(a) + areas(b) - common, 1e-9)


def pairs_of(fits: Any, least: float) -> list[tuple[int, int]]:
    """Rows and columns that fit better than ``least``, best first. Each is in one pair at most."""
    candidates = np.argwhere(fits > least)
    pairs, rows, columns = [], set(), set()
    for i, j in candidates[np.argsort(-fits[fits > least], kind="stable")].tolist():
        if i not in rows and j not in columns:
            pairs.append((i, j))
            rows.add(i)
            columns.add(j)
    return pairs


def have_same_label(result: Result, rows: Any, other: Result, other_rows: Any) -> Any:
    if not (result.labels and other.labels):
        return np.ones((len(rows), len(other_rows)), bool)
    return np.array(result.labels, str)[rows, None] == np.array(other.labels, str)[other_rows]


def joined(results: list[Result]) -> Result:
    """All of their objects, one after another. What in ``extra`` is not about objects comes from the first."""
    found = [result for result in results if len(result.boxes)] or results[:1]
    if len(found) == 1:
        return found[0]
    columns: dict[str, Any] = {"boxes": np.concatenate([result.boxes for result in found]), "extra": found[0].extra}
    for name in Result.COLUMNS:
        parts = [getattr(result, name) for result in found]
        if all(part is not None for part in parts):
            columns[name] = np.concatenate(parts) if isinstance(parts[0], np.ndarray) else [*itertools.chain(*parts)]
    if len(masks := [each for result in found if (each := result.mask_patches)]) == len(found):
        columns["masks"] = Masks(masks[0].size, [patch for each in masks for patch in each.patches])
    for key in found[0].extra_columns():
        if all(key in result.extra_columns() for result in found):
            columns["extra"] = columns["extra"] | {key: [each for result in found for each in result.extra[key]]}
    return Result(**columns, carried=found[0].carried)
