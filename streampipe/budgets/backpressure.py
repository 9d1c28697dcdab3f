"""Whether frames are waiting because whoever takes them is slow, and whether that one has stopped altogether."""

import math
import threading
from collections.abc import Callable

from streampipe.runtime.clock import Clock


class Backpressure:
    """The taker of batches is the slow side if it stays away for longer than it has to wait for one."""

    def __init__(self) -> None:
        self.until_s = -math.inf  # Frames that waited before then did so because of the taker.
        self.since_s = -math.inf  # when that absence began
        self._asked_s, self._handed_s = math.inf, math.inf

    def note_asking(self, now_s: float) -> None:
        if now_s - self._handed_s > self._handed_s - self._asked_s or self._asked_s == math.inf:
            self.since_s, self.until_s = min(self._handed_s, now_s), now_s
        self._asked_s = now_s

    def note_handing(self, now_s: float) -> None:
        self._handed_s = now_s


class CallsInWork:
    """Knows for how long the oldest call of the model has been running."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._began_s: dict[int, float] = {}  # by thread

    def watching[A, T](self, function: Callable[[A], T]) -> Callable[[A], T]:
        def call(argument: A) -> T:
            self._began_s[threading.get_ident()] = self._clock.now()
            try:
                return function(argument)
            finally:
                del self._began_s[threading.get_ident()]

        return call

    def longest_s(self) -> float:
        now_s = self._clock.now()
        return now_s - min(list(self._began_s.values()), default=now_s)
