"""One source's clips: beginning them, extending them, and knowing when each is over."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from streampipe.errors import ConfigError
from streampipe.frame import Frame
from streampipe.inference.result import Result
from streampipe.recording.clip import Clip, Line
from streampipe.recording.remuxing import suffix_for
from streampipe.runtime.clock import Clock
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import SourceState
from streampipe.runtime.text import file_stem
from streampipe.saving.rolling import moment_of
from streampipe.sources.file.taping import FileTape
from streampipe.sources.tape import SLACK_S, Tape
from streampipe.storage.growing import GrowingFile
from streampipe.storage.quota import Quota

LONGEST_CLIP_S = 600.0
_SAVED_WITHIN_S = 1.0  # of video: how long a line waits for the application's own result
_GRACE_S = 1.0  # on the clock, for a caller that has stopped asking


class Reel:
    """The caller's thread says what is wanted, and the recording thread calls ``work``."""

    def __init__(self, state: SourceState, folder: Path, pre_roll_s: float, quota: Quota, clock: Clock) -> None:
        self.state, self._folder, self._pre_roll_s, self._quota, self._clock = state, folder, pre_roll_s, quota, clock
        self._lock = new_lock()  # guards the list of clips, and their ends
        self._clips: list[Clip] = []
        self._lines: deque[Line] = deque()
        self._latest_s = self._batch_s = -math.inf  # the last frame delivered, and the first of its batch
        self._used_s, self._age_s = clock.now(), 0.0

    @property
    def has_video(self) -> bool:
        return bool(self.state.tape or self.state.open_video)

    @property
    def is_busy(self) -> bool:
        return bool(self._clips)

    def unused_for_s(self) -> float:
        return self._clock.now() - self._used_s

    def _time_of(self, frame: Frame) -> float:
        tape: Tape | None = self.state.tape
        return tape.time_of(frame.time_s) if tape else frame.time_s

    def note(self, frame: Frame, result: Result | None, *, begins_batch: bool) -> None:
        line = Line(self._time_of(frame), frame.source, frame.index, frame.time_s, frame.timestamp, result)
        with self._lock:
            self._lines.append(line)
            self._batch_s = line.at_s if begins_batch else self._batch_s
            while self._lines[0].at_s < self._batch_s - self._pre_roll_s - SLACK_S:
                self._lines.popleft()
            for clip in self._clips:
                clip.lines.append(line)
            self._latest_s, self._used_s, self._age_s = line.at_s, self._clock.now(), frame.age_ms / 1000

    def note_saved(self, frame: Frame, result: Result) -> None:
        with self._lock:
            if line := next((line for line in reversed(self._lines) if line.index == frame.index), None):
                line.result, line.is_saved = result, True

    def request(self, frame: Frame, before_s: float, after_s: float) -> Path:
        if not self.has_video:
            raise ConfigError(f"{frame.source} has no compressed video to record; save its frames to an .mp4 instead")
        if (at_s := self._time_of(frame)) > self._latest_s + 1e-3:
            raise ConfigError("record takes a frame that this pipeline delivered")
        start_s, end_s = max(at_s - before_s, 0), at_s + after_s
        with self._lock:
            self._used_s = self._clock.now()
            clip = self._clips[-1] if self._clips else None
            if not (clip and clip.start_s <= start_s <= clip.end_s and end_s - clip.start_s <= LONGEST_CLIP_S):
                if clip:
                    clip.hold_s = clip.end_s
                self._clips.append(clip := Clip(self._new_file(frame), self._quota, start_s, end_s, self._lines))
            clip.end_s = max(clip.end_s, end_s)
            clip.hold_s = max(clip.hold_s, clip.end_s + before_s)
            return clip.file.path

    def _new_file(self, frame: Frame) -> GrowingFile:
        if self.state.tape is None:
            assert self.state.open_video is not None
            self.state.tape = FileTape(self.state.open_video, self._pre_roll_s)
        name = f"{file_stem(frame.source)}-{moment_of(frame)}{suffix_for(self.state.tape.codec)}"
        return GrowingFile(self._folder / name, self._quota)

    def work(self, *, is_last: bool) -> Iterator[Clip]:
        """Write what has come. Gives each clip that is finished by that."""
        waiting = deque(self._clips)
        while waiting:
            clip, has_ended = waiting.popleft(), self.state.tape.has_ended
            end_s = clip.end_s
            if not clip.rest:
                clip.copy_from(self.state.tape)
            clip.write_lines(self._batch_s - _SAVED_WITHIN_S)
            with self._lock:
                if clip.cut_at and not clip.rest:
                    waiting.appendleft(self._go_on_after(clip))
                is_extended = clip.end_s > end_s
                is_over = is_last or (not is_extended and self._is_over(clip, has_ended))
                if is_over:
                    self._clips.remove(clip)
            if is_over:
                clip.finish()
                yield clip

    def _go_on_after(self, clip: Clip) -> Clip:
        """In a file of the same name with a number."""
        assert clip.cut_at is not None
        path = clip.first_path.with_suffix(suffix_for(clip.cut_at.take.codec))
        clip.rest = rest = Clip(GrowingFile(path, self._quota), self._quota, clip.start_s, clip.end_s, clip.lines)
        rest.cursor, rest.hold_s, rest.first_path = clip.cut_at.serial, clip.hold_s, clip.first_path
        clip.end_s = clip.hold_s = clip.last_s
        self._clips.insert(self._clips.index(clip) + 1, rest)
        return rest

    def _is_over(self, clip: Clip, has_ended: bool) -> bool:
        """A file's clips end by the frames that the caller has taken. A camera's also end if it takes no more."""
        if self.state.is_finished and (has_ended or not self.state.live or self.state.removed):
            return self.unused_for_s() > _GRACE_S
        live_s = self.state.tape.now_s(self._clock.now()) - _GRACE_S - 2 * self._age_s
        return max(self._batch_s, live_s) > clip.hold_s and (
            clip.is_caught_up or bool(clip.rest) or live_s > clip.end_s
        )

    def release(self) -> None:
        if self.state.tape:
            self.state.tape.close()
        self._lines.clear()

    def abandon(self) -> list[Clip]:
        with self._lock:
            clips, self._clips = self._clips, []
        return clips
