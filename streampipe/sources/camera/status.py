"""What the report and the events say of a camera. It counts as connected only while it gives pictures."""

import threading
from typing import NamedTuple

from streampipe.budgets.meter import Meter
from streampipe.runtime.state import SourceState
from streampipe.sources.camera.watchdog import Trouble, Watchdog


class Ending(NamedTuple):
    """Of one connection."""

    watchdog: Watchdog | None
    cause: str
    is_over: bool  # No other will follow.
    is_error: bool


class Status:
    def __init__(self, meter: Meter, state: SourceState, label: str, *, reconnects: bool) -> None:
        self._meter, self._state, self._label = meter, state, label
        self._lock = threading.Lock()
        self._last_up: Watchdog | None = None
        self._announced: str | None = None  # the cause, so that it is not announced at every attempt
        self._lost_s: float | None = None
        state.unreached = f"{label}: timed out" if reconnects else None

    def up(self, watchdog: Watchdog) -> None:
        """This connection has a picture."""
        state = self._state
        if not state.connected:
            with self._lock:
                state.reconnects += self._last_up not in (None, watchdog)
                state.connected = state.ever_connected = True
                state.down_s += 0 if self._lost_s is None else self._meter.clock.now() - self._lost_s
                self._last_up, self._announced, self._lost_s, state.has_trouble = watchdog, None, None, False
                self._meter.announce("connected", state, f"connected to {self._label}")

    def follow(self, watchdog: Watchdog, trouble: Trouble | None) -> None:
        """At each tick of an open connection."""
        self._state.is_joining = watchdog.is_joining
        if trouble and not trouble.is_final:
            self._down(trouble.cause)
        elif watchdog.is_joining or (watchdog.cause and self._announced is None):
            self._state.unreached = f"{self._label}: {watchdog.cause}"

    def ended(self, ending: Ending) -> None:
        state, watchdog, cause = self._state, ending.watchdog, ending.cause
        if watchdog and not ending.is_error and not watchdog.has_picture and watchdog.has_frames:
            cause = watchdog.why_no_picture
        if not ending.is_over:
            return self._down(cause)
        state.connected, state.unreached = False, None
        if not state.removed and (ending.is_error or not state.ever_connected):
            self._meter.fail(state, f"{self._label}: {cause}")

    def _down(self, cause: str) -> None:
        state = self._state
        with self._lock:
            state.unreached = message = f"{self._label}: {cause}"
            if state.connected:
                state.connected, self._lost_s = False, self._meter.clock.now()
                self._meter.announce("lost", state, f"lost {message}")
            elif cause != self._announced:
                self._meter.announce("unreachable", state, f"no picture from {message}")
            self._announced, state.has_trouble = cause, True
