"""``pipe.record``, and the thread that writes the clips."""

import contextlib
from pathlib import Path

import av

from streampipe.budgets.meter import Meter
from streampipe.decode.causes import describe
from streampipe.errors import ConfigError, OutputError, SourceError
from streampipe.frame import Batch, Frame
from streampipe.options import checks
from streampipe.options.pipeline import Options
from streampipe.recording.clip import Clip
from streampipe.recording.reel import LONGEST_CLIP_S, Reel
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import Item
from streampipe.runtime.supervisor import Supervisor
from streampipe.runtime.wakeup import Wakeup
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.storage import files
from streampipe.storage.quota import Quota

AFTER_S = 5.0
_WRITE_EVERY_S = 0.5  # With a fragment's 0.4 s, this is what a crash can lose.
_KEPT_UNUSED_S = 30.0  # a finished source's packets and results
_MOST_KEPT_UNUSED = 32


class ClipRecorder:
    def __init__(self, options: Options, meter: Meter, supervisor: Supervisor, quota: Quota) -> None:
        assert options.record is not None
        files.make_folder(options.record)
        self._folder, self._options, self._meter, self._quota = options.record, options, meter, quota
        self._supervisor, self._threads = supervisor, supervisor.new_thread_group()
        self._reels: dict[str, Reel] = {}  # the latest of each name
        self._active: dict[Reel, None] = {}  # those that hold anything
        self._wakeup, self._late_writes = Wakeup(), new_lock()
        self._is_closing = self._is_closed = False

    def start(self) -> None:
        self._threads.start("record", self._run)

    def finish(self) -> None:
        self._is_closing = True
        self._wakeup.set()
        self._threads.join()
        self._is_closed = True
        self._write_last()

    # The caller's side.

    def note_delivered(self, batch: Batch, items: list[Item]) -> None:
        seen = set()
        for row, (frame, item) in enumerate(zip(batch.frames, items, strict=True)):
            reel = self._reels.get(frame.source)
            if reel is None or reel.state is not item.state:
                reel = Reel(item.state, self._folder, self._options.pre_roll, self._quota, self._meter.clock)
                self._reels[frame.source] = reel
            if not reel.has_video:
                continue
            result = batch.results[row][:] if batch.results else None  # The caller may change its own.
            reel.note(frame, result, begins_batch=reel not in seen)
            seen.add(reel)
            self._active[reel] = None
            if self._options.auto_record and (item.has_moved if result is None else result.count):
                reel.request(frame, self._options.pre_roll, AFTER_S)

    def note_saved(self, annotated_frames: list[AnnotatedFrame]) -> None:
        for frame, result, _ in annotated_frames:
            if reel := self._reels.get(frame.source):
                reel.note_saved(frame, result)

    def record(self, frame: Frame, before: float, after: float) -> Path:
        before_s, after_s = checks.not_negative("before", before), checks.not_negative("after", after)
        if before_s > self._options.pre_roll:
            raise ConfigError(f"before ({before_s:g} s) is longer than pre_roll ({self._options.pre_roll:g} s)")
        if before_s + after_s > LONGEST_CLIP_S:
            raise ConfigError(f"a clip is at most {LONGEST_CLIP_S:g} s long, not {before_s + after_s:g}")
        if not (isinstance(frame, Frame) and (reel := self._reels.get(frame.source))):
            raise ConfigError("record takes a frame that this pipeline delivered, such as batch.frames[0]")
        path = reel.request(frame, before_s, after_s)
        self._active[reel] = None
        if self._is_closed:
            self._write_last()
        return path

    # The recording thread, or once that has ended, the caller's.

    def _run(self) -> None:
        while not self._is_closing:
            self._wakeup.wait(_WRITE_EVERY_S)
            for reel in list(self._active):
                self._work_on(reel, is_last=False)
            self._release_unused()

    def _write_last(self) -> None:
        with self._late_writes:
            for reel in list(self._active):
                self._work_on(reel, is_last=True)
                if not reel.state.live and reel.state.open_video and reel.state.tape:
                    reel.state.tape.close()

    def _release_unused(self) -> None:
        unused = [reel for reel in list(self._active) if reel.state.is_finished and not reel.is_busy]
        for newer, reel in enumerate(reversed(unused)):
            if newer >= _MOST_KEPT_UNUSED or reel.unused_for_s() > _KEPT_UNUSED_S:
                del self._active[reel]
                reel.release()

    def _work_on(self, reel: Reel, *, is_last: bool) -> None:
        try:
            for clip in reel.work(is_last=is_last):
                self._announce(reel, clip)
        except OutputError as error:
            self._give_up(reel)
            self._supervisor.fail(error)
        except (av.error.FFmpegError, ValueError, SourceError) as error:  # It is this source's fault alone.
            cause = describe(error) if isinstance(error, av.error.FFmpegError) else error
            for clip in self._give_up(reel):
                self._meter.announce("unrecorded", reel.state, f"cannot record {clip.file.path}: {cause}")

    def _give_up(self, reel: Reel) -> list[Clip]:
        """What has been written stays."""
        for clip in (clips := reel.abandon()):
            with contextlib.suppress(OutputError, av.error.FFmpegError):
                clip.finish()
        return clips

    def _announce(self, reel: Reel, clip: Clip) -> None:
        path = clip.file.path
        if not clip.frames:
            cause = "no keyframe from that time is held"
            return self._meter.announce("unrecorded", reel.state, f"cannot record {path}: {cause}")
        message = f"recorded {clip.frames:,} frames of {reel.state.name} in {path}"
        if path == clip.first_path and (late_s := clip.first_s - clip.start_s) > 0.5:
            message += f"; it begins {late_s:.1f} s late, at the first keyframe that was held"
        if clip.left_out:
            message += f"; {clip.left_out:,} damaged frames are left out"
        self._meter.announce("recorded", reel.state, message, path=str(path))
