"""Gives one source's skipped frames their results, in order."""

from collections.abc import Callable
from dataclasses import dataclass

from streampipe.frame import Batch
from streampipe.inference.carrying.between import Stretch
from streampipe.inference.carrying.schedule import Role, Schedule
from streampipe.inference.carrying.tracks import Tracks
from streampipe.inference.result import Result
from streampipe.runtime.state import Item

_CALLS_FOR_AN_EXTRA = 16  # In a file, lost flow may cost one more call for each so many.


@dataclass(eq=False)
class Row:
    """A frame in the model stage."""

    item: Item
    batch: Batch
    position: int  # in that batch
    role: Role = Role.SEEN
    result: Result | None = None
    seen_s: float = 0.0  # the time of the nearest frame that its result is based on
    is_dropped: bool = False


class Carrier:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._last_seen: Tracks | None = None
        self._tracks: Tracks | None = None
        self._credit = _CALLS_FOR_AN_EXTRA

    def resolve(self, row: Row, ahead: list[Row], find: Callable[[Row], Result]) -> None:
        """``ahead`` is this row and the source's later ones, up to one that the model has seen; or is empty."""
        if row.role.is_seen:
            assert row.result is not None
            self._last_seen = self._tracks = Tracks(row.result, row.item.luma)
            self._credit, row.seen_s = min(self._credit + 1, 4 * _CALLS_FOR_AN_EXTRA), row.item.time_s
            return
        assert self._last_seen is not None and self._tracks is not None
        if row.role is Role.STILL:
            row.result, row.seen_s = self._last_seen.unchanged(), self._last_seen.seen_s
        elif row.result is None and ahead and (end := ahead[-1]).role is Role.SEEN and end.result:
            skipped = [each for each in ahead[:-1] if each.role is Role.CARRIED]
            self._fill(self._tracks, skipped, Tracks(end.result, end.item.luma), find)
        elif row.result is None:
            self._tracks = self._tracks.followed(row.item.luma)
            self.schedule.has_lost_flow |= row.item.state.timed and bool(self._tracks.is_lost.any())
            row.result, row.seen_s = self._tracks.result(), self._tracks.seen_s

    def _fill(self, start: Tracks, rows: list[Row], end: Tracks, find: Callable[[Row], Result]) -> None:
        if not rows:
            return
        stretch = Stretch(start, [row.item.luma for row in rows], end)
        if self._credit >= _CALLS_FOR_AN_EXTRA and (lost := stretch.first_loss()) is not None:
            self._credit -= _CALLS_FOR_AN_EXTRA
            row = rows[lost]
            row.result, row.seen_s = find(row), row.item.time_s
            middle = Tracks(row.result, row.item.luma)
            self._fill(start, rows[:lost], middle, find)
            return self._fill(middle, rows[lost + 1 :], end, find)
        for row, result in zip(rows, stretch.results(), strict=True):
            is_nearer_start = row.item.time_s - start.seen_s <= end.seen_s - row.item.time_s
            row.result, row.seen_s = result, start.seen_s if is_nearer_start else end.seen_s
