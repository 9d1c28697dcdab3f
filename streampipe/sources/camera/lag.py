"""How late a camera's frames already are when they reach us."""

import math

_DRIFT = 0.002  # Two clocks part by far less than this; a backlog grows faster.
_MEMORY_S = 30.0  # A delay that has not shrunk for this long is the new normal, such as another route.


class Lag:
    """Compares arrival times with timestamps. The frame that came soonest after its timestamp defines no lag."""

    def __init__(self) -> None:
        self._least_s = self._least_lately_s = math.inf
        self._last_s = self._lately_since_s = self._stamp_s = -math.inf
        self._lag_s = 0.0

    def of(self, arrival_s: float, pts_s: float | None) -> float:
        if pts_s is None:
            return 0.0
        if pts_s < self._stamp_s - 1:  # The camera's clock began again.
            self._least_s = self._least_lately_s = math.inf
        elif pts_s <= self._stamp_s:  # a repeated or muddled timestamp, which says nothing
            return self._lag_s
        offset_s = arrival_s - pts_s
        self._least_s = min(offset_s, self._least_s + _DRIFT * (arrival_s - self._last_s))
        self._least_lately_s = min(offset_s, self._least_lately_s)
        if arrival_s - self._lately_since_s > _MEMORY_S:
            self._least_s = max(self._least_s, self._least_lately_s)
            self._least_lately_s, self._lately_since_s = offset_s, arrival_s
        self._last_s, self._stamp_s, self._lag_s = arrival_s, pts_s, offset_s - self._least_s
        return self._lag_s
