"""The latest events and clips, for the live view."""

import itertools
from collections import deque
from pathlib import Path

from streampipe.reporting.stored import Json
from streampipe.runtime.events import Event

_MOST_LISTED = 30


class Journal:
    """A clip is known by a number, so that a request can name no other file."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=_MOST_LISTED)
        self._breaches: deque[Event] = deque(maxlen=3)  # apart, so that they push out nothing else
        self._clips: deque[tuple[int, Event]] = deque(maxlen=_MOST_LISTED)
        self._numbers = itertools.count(1)

    def note(self, event: Event) -> None:
        if event.path:
            self._clips.append((next(self._numbers), event))
        else:
            (self._breaches if event.kind == "breach" else self._events).append(event)

    def events(self) -> list[Json]:
        newest_first = sorted([*list(self._events), *list(self._breaches)], key=lambda event: -event.time_s)
        return [
            {"time_s": round(event.time_s, 1), "kind": event.kind, "message": event.message} for event in newest_first
        ]

    def clips(self) -> list[Json]:
        """Without those that ``output_gb`` has removed."""
        return [
            {"number": number, "time_s": round(event.time_s, 1), "source": event.source, "name": path.name}
            for number, event in reversed(list(self._clips))
            if (path := self.path_of(str(number)))
        ]

    def path_of(self, number: str) -> Path | None:
        paths = (Path(event.path or "") for own, event in list(self._clips) if str(own) == number)
        return next((path for path in paths if path.is_file()), None)
