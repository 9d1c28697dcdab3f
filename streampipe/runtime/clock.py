"""Time, behind one small class, so that tests can replace it."""

import threading
import time


class Clock:
    now = staticmethod(time.perf_counter)

    def wait(self, condition: threading.Condition, until_s: float | None) -> None:
        """Wait on a held condition until it is notified or the clock reads ``until_s``."""
        condition.wait(None if until_s is None else max(until_s - self.now(), 0))
