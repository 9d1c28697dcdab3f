"""Things that happen to a running pipeline, and their way to the log and to subscribers."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from streampipe.runtime.channel import Channel

log = logging.getLogger("streampipe")
log.addHandler(logging.NullHandler())

_GOOD_NEWS = ("connected", "recovered", "recorded", "published")
_BACKLOG = 4096  # A callback or a log handler that is further behind misses events; it never stalls a camera.


@dataclass(frozen=True)
class Event:
    kind: str  # docs/cameras.md lists them
    source: str
    message: str
    time_s: float  # since the run began
    stage: str | None = None
    path: str | None = None  # of a clip that was recorded


class Announcer:
    """Logs events and calls subscribers, in order, on a thread that holds no lock and that no frame waits for."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._callbacks: list[Callable[[Event], object]] = []
        self._events: Channel[Event] = Channel(_BACKLOG)

    def subscribe(self, callback: Callable[[Event], object]) -> None:
        self._callbacks.append(callback)

    def publish(self, event: Event) -> None:
        self._events.offer(event)

    def close(self) -> None:
        """What is queued is still announced."""
        self._events.close()

    def abort(self) -> None:
        self._events.abort()

    def dispatch(self) -> None:
        for event in self._events:
            level = logging.INFO if event.kind in _GOOD_NEWS else logging.WARNING
            log.log(level, "%s", event.message, extra={"event": event})
            for callback in list(self._callbacks):
                try:
                    callback(event)
                except BaseException as error:
                    self._callbacks.remove(callback)  # The run is ending, and it would only fail again.
                    self._on_error(error)
