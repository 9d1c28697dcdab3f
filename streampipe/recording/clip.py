"""One clip: a video file, and beside it the results of the frames that were delivered."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from streampipe.inference.result import Result
from streampipe.recording.remuxing import Remuxer
from streampipe.saving.lines import as_text, fields_of, place_of
from streampipe.sources.tape import Tape, Taped
from streampipe.storage.growing import GrowingFile
from streampipe.storage.quota import Quota

_EPSILON_S = 1e-4
_LONGEST_STEP_S = 2.0  # past the end, to a frame that B-frames within the clip may refer to


@dataclass(slots=True, eq=False)
class Line:
    """A delivered frame, without its picture."""

    at_s: float
    source: str
    index: int
    time_s: float
    timestamp: datetime | None
    result: Result | None
    is_saved: bool = False  # The application has had its say.
    path = None


class Clip:
    """Times are the tape's. The caller's thread may move ``end_s`` and ``hold_s`` on, and add to ``lines``."""

    def __init__(self, file: GrowingFile, quota: Quota, start_s: float, end_s: float, lines: Iterable[Line]) -> None:
        self.file, self.start_s, self.end_s = file, start_s, end_s
        self.hold_s = end_s  # Until then, a request may still come that overlaps it.
        self.lines = deque(lines)
        self.cursor: int | None = None  # the next packet's serial number
        self.cut_at: Taped | None = None  # the keyframe from which the rest needs another file
        self.rest: Clip | None = None  # which has that file
        self.first_path = file.path  # of the clip that was asked for, which later parts are named after
        self.first_s, self.last_s = math.inf, -math.inf
        self.frames = self.left_out = 0
        self.is_caught_up = False  # It has every packet up to ``end_s``.
        self._quota = quota
        self._remuxer: Remuxer | None = None
        self._results: GrowingFile | None = None
        self._is_damaged = False

    def copy_from(self, tape: Tape) -> None:
        if self.cursor is None:
            self.cursor = tape.start_for(self.start_s)
        while self.cursor is not None and not self.cut_at and (packets := tape.since(self.cursor)):
            if not all(map(self._take, packets)):
                break
            self._flush()
        self._flush()

    def _take(self, taped: Taped) -> bool:
        """False if it is not for this file, or not yet. B-frames come after the frame that is shown after them."""
        is_past = self.last_s >= self.end_s - _EPSILON_S or taped.at_s > self.end_s + _LONGEST_STEP_S
        may_end = taped.headers or not (self._remuxer and self._remuxer.order)
        self.is_caught_up = bool(is_past and may_end and taped.at_s > self.last_s)
        if self.is_caught_up:
            return False
        is_broken = taped.packet.is_corrupt
        self._is_damaged |= taped.after_loss or is_broken or taped.serial != self.cursor
        if taped.headers and not is_broken:
            if self._remuxer and (self.file.is_full or not self._remuxer.can_go_on_with(taped)):
                self.cut_at = taped
                return False
            if self._is_damaged or not self._remuxer:
                self._whole_from_s, self._take_in_use, self._is_damaged = taped.at_s, taped.take, False
            if not self._remuxer:
                self._remuxer, self.first_s = Remuxer(self.file, taped), taped.at_s
        self.cursor = taped.serial + 1
        if not self._remuxer or taped.take is not self._take_in_use:
            return True
        if self._is_damaged:  # It would be a smear.
            self.left_out += taped.info.picture
        elif taped.at_s >= self._whole_from_s:  # unlike an open GOP's leading frames
            self._remuxer.add(taped)
            self.frames, self.last_s = self.frames + taped.info.picture, max(self.last_s, taped.at_s)
        return True

    def _flush(self) -> None:
        if self._remuxer:
            self._remuxer.flush()

    def write_lines(self, settled_s: float) -> None:
        """Those of frames that the video has, and that were saved or are too old to be."""
        due = []
        while self.lines and (line := self.lines[0]).at_s <= self.last_s + _EPSILON_S:
            if not (line.is_saved or line.at_s <= settled_s):
                break
            self.lines.popleft()
            due += [line] if line.at_s >= self.first_s - _EPSILON_S else []
        if self._remuxer:
            self._results = self._results or GrowingFile(self.file.path.with_suffix(".jsonl"), self._quota)
            self._results.append(as_text(map(self._record, due)).encode())

    def _record(self, line: Line) -> dict[str, Any]:
        assert self._remuxer is not None
        found = {"boxes": []} if line.result is None else fields_of(line.result)
        return place_of(line) | {"clip_s": round(max(line.at_s - self._remuxer.zero_s, 0), 6)} | found

    def finish(self) -> None:
        try:
            if self._remuxer:
                self._remuxer.finish()
                self.write_lines(math.inf)
        finally:
            (self.file.close if self.file.size else self.file.discard)()
            if self._results:
                self._results.close()
