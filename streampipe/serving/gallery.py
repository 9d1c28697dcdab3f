"""Each source's latest picture. The pipeline only leaves a reference here; drawing waits for a viewer."""

import time

from streampipe.frame import Frame
from streampipe.inference.result import Result
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.stills import encoded

_MOST_SOURCES = 64
_LONGEST_SIDE = 960
_PICTURES_PER_S = 12.0  # drawn in all, however many people watch how many cameras


class Gallery:
    def __init__(self) -> None:
        self._latest: dict[str, AnnotatedFrame | Frame] = {}
        self._drawn: dict[str, tuple[float, bytes]] = {}
        self._annotated: dict[str, int] = {}  # frames that have passed since each source was last saved

    def names(self) -> list[str]:
        return list(self._latest)

    def show(self, frames: list[Frame]) -> None:
        """Bare frames, unless the application is annotating that source, which would then flicker."""
        for frame in frames:
            self._annotated[frame.source] = passed = self._annotated.get(frame.source, 1000) + 1
            if passed > 100:
                self._keep(frame.source, frame)

    def show_annotated(self, annotated_frames: list[AnnotatedFrame]) -> None:
        for annotated in annotated_frames:
            self._annotated[annotated.frame.source] = 0
            self._keep(annotated.frame.source, annotated)

    def _keep(self, source: str, latest: AnnotatedFrame | Frame) -> None:
        self._latest[source] = latest
        if len(self._latest) > _MOST_SOURCES:
            oldest = next(iter(self._latest))
            for kept in self._latest, self._drawn, self._annotated:
                kept.pop(oldest, None)

    def jpeg(self, source: str) -> bytes | None:
        if (latest := self._latest.get(source)) is None:
            return None
        drawn_s, data = self._drawn.get(source, (0.0, b""))
        if not data or time.monotonic() - drawn_s > len(self._latest) / _PICTURES_PER_S:
            data = encoded(
                latest if isinstance(latest, AnnotatedFrame) else AnnotatedFrame(latest, Result()),
                ".jpg",
                _LONGEST_SIDE,
            )
            self._drawn[source] = time.monotonic(), data
        return data
