"""The frames that a stored source will deliver, known before it is read."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Chosen(NamedTuple):
    indices: Sequence[int]
    times_s: Sequence[float]
    interval_s: float  # between them, as a rule
    listing: Any = None  # a video's, to jump in it by
