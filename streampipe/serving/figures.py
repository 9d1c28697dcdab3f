"""The figures that the server gives. They are kept for a moment, so that viewers cannot load the pipeline."""

from collections import deque
from collections.abc import Callable

from streampipe.reporting.recent import since
from streampipe.reporting.stored import Json
from streampipe.runtime.clock import Clock

MARK_EVERY_S = 2.0
_WINDOW_S = 8.0
_FRESH_S = 0.9


class Figures:
    def __init__(self, make_report: Callable[[], Json], clock: Clock) -> None:
        self._make_report, self._clock = make_report, clock
        self._marks: deque[Json] = deque()  # snapshots of the last seconds
        self._whole: Json = {}
        self._recent: Json | None = None
        self._made_s = 0.0

    def whole(self, *, anew: bool = False) -> Json:
        if anew or not self._whole or self._clock.now() - self._made_s > _FRESH_S:
            self._whole, self._recent, self._made_s = self._make_report(), None, self._clock.now()
        return self._whole

    def mark(self) -> None:
        """Call it now and then, whether or not anyone is watching."""
        self._marks.append(report := self._make_report())
        while len(self._marks) > 1 and report["duration_s"] - self._marks[1]["duration_s"] >= _WINDOW_S:
            self._marks.popleft()

    def recent(self) -> Json:
        """The last ten seconds or so: yesterday's trouble is none today."""
        whole = self.whole()
        if self._recent is None:
            is_young = not self._marks or whole["duration_s"] - self._marks[0]["duration_s"] < _WINDOW_S
            self._recent = whole if is_young else since(whole, self._marks[0])
        return self._recent
