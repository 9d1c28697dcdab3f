"""Reading a video file, and cutting it into runs for the decoding threads."""

import dataclasses
from pathlib import Path

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Video
from streampipe.errors import SourceError
from streampipe.runtime.state import Track
from streampipe.sources.context import Rig
from streampipe.sources.file.gop_task import DAMAGED, Run
from streampipe.sources.file.planner import Planner, Progress, Stretch
from streampipe.sources.file.seeking import seek_to_start
from streampipe.sources.file.truncation import frames_cut_off, goes_on_as_another
from streampipe.sources.file.workers import Submit, fits_ahead
from streampipe.sources.resolve import Entry

_SHORTEST_RUN = 8  # packets: below this, handing a run over costs more than it gains
_SPARE_FRAMES, _SPARE_PIXELS = 10, 20_000_000
_FEW_CORES, _LARGE_PIXELS = 4, 2560 * 1440
_MOST_FRAME_THREADS = 16  # FFmpeg's own limit


class Recording:
    """Short runs go to single-threaded decoders side by side. Where a file cannot be split, or its keyframes are too
    far apart for that to fit in memory, the rest of it is one run on the codec's own threads.
    """

    def __init__(self, rig: Rig, entry: Entry, track: Track, submit: Submit, *, alone: bool) -> None:
        self._rig, self._entry, self._track, self._submit = rig, entry, track, submit
        self._alone = alone  # No other file will keep the other cores busy.
        self._run: Run | None = None
        self._run_packets = 0
        self._splitting = self._first_run = True

    def play(self, video: Video) -> None:
        rig, track, options = self._rig, self._track, self._rig.options
        planner = Planner(video, self._entry.source.fps, options.start, options.end)
        if self._entry.part:
            self._entry.part.begin(video, planner, options.start)
        else:
            seek_to_start(video, planner.progress, options.start)
            track.expected = 0 if options.start or options.end else video.stream.frames
        try:
            for stretch in planner.stretches():
                rig.supervisor.check()
                if track.removed:
                    break
                track.interval_s = max(planner.progress.rate.interval_s, 1 / (self._entry.source.fps or float("inf")))
                rig.meter.read(track, stretch.read)
                rig.meter.drop(track, "sampled", stretch.sampled)
                self._count_lost(stretch.lost)
                if stretch.steps:
                    self._add(stretch, video)
        finally:
            self._end_run()
        if planner.reached_end:
            self._check_end(video, planner.progress)

    def _add(self, stretch: Stretch, video: Video) -> None:
        can_cut = self._splitting and stretch.group.entry is not EntryPoint.NONE and video.bitstream.splittable
        if self._run and can_cut and self._run_packets >= _SHORTEST_RUN:
            stretch = self._cut_before(stretch)
        if not self._run:
            self._begin_run(stretch, video)
        self._put(stretch)

    def _cut_before(self, stretch: Stretch) -> Stretch:
        """The frames that lead an open group refer to both sides of its keyframe, so the ending run makes those."""
        last = max((i for i, step in enumerate(stretch.steps) if step.kind.leading), default=-1)
        if last >= 0:
            overlap = [
                step if step.kind.leading else dataclasses.replace(step, wanted=False)
                for step in stretch.steps[: last + 1]
            ]
            self._put(dataclasses.replace(stretch, steps=overlap))
        self._end_run()
        return dataclasses.replace(stretch, steps=[step for step in stretch.steps if not step.kind.leading])

    def _begin_run(self, stretch: Stretch, video: Video) -> None:
        cores, paced = self._rig.cores, self._track.timed
        fits = fits_ahead(stretch.wanted, video.pixels)
        # On large pictures a few frame threads are nearly as fast as splitting, in a fraction of the memory.
        is_large = video.pixels > _LARGE_PIXELS
        fits &= not (is_large and self._rig.decoders.workers <= _FEW_CORES and stretch.wanted > _SPARE_FRAMES // 2)
        spare = min(max(_SPARE_PIXELS // max(video.pixels, 1), 2), _SPARE_FRAMES)
        is_whole_job = self._alone and self._first_run and stretch.next_entry is None
        self._splitting = fits and not paced and not is_whole_job and cores > 1
        if stretch.next_entry is EntryPoint.NONE or (stretch.next_entry and not video.bitstream.splittable):
            self._splitting = False
        if self._splitting or cores == 1:
            threads, ahead = 1, max(stretch.wanted, _SHORTEST_RUN) + spare // 2
        elif paced:
            threads, ahead = max(cores // self._rig.meter.budgets.sharing, 1), max(spare, 4)
        else:  # Frame threads often wait for each other, so it takes more of them than cores to fill the cores.
            threads, ahead = cores + (1 if is_large else 3), spare
        if stretch.steps[0].kind.key:
            video.note_keyframe(stretch.steps[0].packet, stretch.group.preamble)
        self._run = Run(
            video.template, self._track, self._entry.label, threads=min(threads, _MOST_FRAME_THREADS), ahead=ahead
        )
        self._run_packets, self._first_run = 0, False
        self._rig.supervisor.watch(self._run.stretches)
        self._submit(self._run)

    def _put(self, stretch: Stretch) -> None:
        assert self._run is not None
        self._run.stretches.put(stretch, len(stretch.steps))
        self._run_packets += len(stretch.steps)

    def _end_run(self) -> None:
        if self._run:
            self._run.stretches.close()
        self._run = None

    def _count_lost(self, frames: int) -> None:
        if frames:
            self._rig.meter.drop(self._track, "corrupt", frames)
            self._rig.meter.fail(self._track, f"{self._entry.label}: {DAMAGED}")

    def _check_end(self, video: Video, progress: Progress) -> None:
        label, path = self._entry.label, self._entry.location
        is_file = isinstance(path, Path) and path.is_file()
        if is_file and (missing := frames_cut_off(video, path, progress)):
            self._rig.meter.read(self._track, missing)
            self._count_lost(missing)
        if video.read_error:
            raise SourceError(f"{label}: {DAMAGED} ({video.read_error})")
        if is_file and goes_on_as_another(video, path):
            raise SourceError(
                f"{label}: a recording with other stream numbers is joined on after {progress.index:,} frames; "
                "join them with `ffmpeg -f concat`"
            )
        if not progress.index:
            raise SourceError(f"{label}: holds no frames")
