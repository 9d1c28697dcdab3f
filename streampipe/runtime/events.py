"""Things that happen to a running pipeline, and their way to the log and to subscribers."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from streampipe.runtime.channel import Channel
from streampipe.runtime.supervisor import Supervisor

log = logging.getLogger("streampipe")
log.addHandler(logging.NullHandler())

_BACKLOG = 4096  # A subscriber that is further behind than this misses events; it never stalls a camera.


@dataclass(frozen=True)
class Event:
    kind: str  # connected, lost, unreachable, breach, degraded, recovered or failed
    source: str
    message: str
    time_s: float  # since the run began
    stage: str | None = None


class Subscribers:
    """Calls subscribers in order on a thread of their own, so they may call back into the pipeline."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._callbacks: list[Callable[[Event], object]] = []
        self._events: Channel[Event] = Channel(_BACKLOG)
        self._supervisor = Supervisor()

    def add(self, callback: Callable[[Event], object]) -> None:
        self._callbacks.append(callback)
        if len(self._callbacks) == 1:
            self._supervisor.start("events", self._dispatch)

    def publish(self, event: Event) -> None:
        level = logging.INFO if event.kind in ("connected", "recovered") else logging.WARNING
        log.log(level, "%s", event.message, extra={"event": event})
        if self._callbacks:
            self._events.offer(event)

    def close(self) -> None:
        self._events.close()
        self._supervisor.join()

    def _dispatch(self) -> None:
        for event in self._events:
            for callback in self._callbacks:
                try:
                    callback(event)
                except Exception as error:
                    self._on_error(error)
