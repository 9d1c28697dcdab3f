"""Time, behind one small class, so that tests can replace it."""

import threading
import time

from streampipe.runtime.wakeup import Wakeup


class Clock:
    now = staticmethod(time.perf_counter)

    def unix_s(self, at_s: float) -> float:
        """The time of day at which this clock read ``at_s``."""
        return time.time() - (self.now() - at_s)

    def wait(self, signal: threading.Condition | Wakeup, until_s: float | None) -> None:
        """Sleep until another thread signals, or the clock reads ``until_s``."""
        signal.wait(None if until_s is None else max(until_s - self.now(), 0))
