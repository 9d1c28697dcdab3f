"""Reading a video file, and cutting it into runs for the decoding threads."""

import dataclasses
from pathlib import Path

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.errors import SourceError
from streampipe.runtime.state import SourceState
from streampipe.sources.context import SourceContext
from streampipe.sources.file.gop_task import DAMAGED, GopTask
from streampipe.sources.file.planner import GopPlan, Planner, PlanState
from streampipe.sources.file.seeking import seek_to_start
from streampipe.sources.file.truncation import frames_cut_off, goes_on_as_another
from streampipe.sources.file.workers import Submit, fits_ahead
from streampipe.sources.resolve import ResolvedSource

_SHORTEST_RUN = 8  # packets: below this, handing a run over costs more than it gains
_SPARE_FRAMES, _SPARE_PIXELS = 10, 20_000_000
_FEW_CORES, _LARGE_PIXELS = 4, 2560 * 1440
_MOST_FRAME_THREADS = 16  # FFmpeg's own limit


class FileReader:
    """Short runs go to single-threaded decoders side by side. Where a file cannot be split, or its keyframes are too
    far apart for that to fit in memory, the rest of it is one run on the codec's own threads.
    """

    def __init__(
        self, context: SourceContext, entry: ResolvedSource, state: SourceState, submit: Submit, *, alone: bool
    ) -> None:
        self._context, self._entry, self._state, self._submit = context, entry, state, submit
        self._alone = alone  # No other file will keep the other cores busy.
        self._run: GopTask | None = None
        self._run_packets = 0
        self._splitting = self._first_run = True

    def play(self, video: Demuxer) -> None:
        context, state, options = self._context, self._state, self._context.options
        planner = Planner(video, self._entry.source.fps, options.start, options.end)
        if self._entry.part:
            self._entry.part.begin(video, planner, options.start)
        else:
            seek_to_start(video, planner.progress, options.start)
            state.expected = 0 if options.start or options.end else video.stream.frames
        try:
            for plan in planner.plans():
                context.supervisor.check()
                if state.removed:
                    break
                state.interval_s = max(planner.progress.rate.interval_s, 1 / (self._entry.source.fps or float("inf")))
                context.meter.read(state, plan.read)
                context.meter.drop(state, "sampled", plan.sampled)
                self._count_lost(plan.lost)
                if plan.packets:
                    self._add(plan, video)
        finally:
            self._end_run()
        if planner.reached_end:
            self._check_end(video, planner.progress)

    def _add(self, plan: GopPlan, video: Demuxer) -> None:
        can_cut = self._splitting and plan.gop.entry is not EntryPoint.NONE and video.bitstream.splittable
        if self._run and can_cut and self._run_packets >= _SHORTEST_RUN:
            plan = self._cut_before(plan)
        if not self._run:
            self._begin_run(plan, video)
        self._put(plan)

    def _cut_before(self, plan: GopPlan) -> GopPlan:
        """The frames that lead an open group refer to both sides of its keyframe, so the ending run makes those."""
        last = max((i for i, coded in enumerate(plan.packets) if coded.info.leading), default=-1)
        if last >= 0:
            overlap = [
                coded if coded.info.leading else dataclasses.replace(coded, wanted=False)
                for coded in plan.packets[: last + 1]
            ]
            self._put(dataclasses.replace(plan, packets=overlap))
        self._end_run()
        return dataclasses.replace(plan, packets=[coded for coded in plan.packets if not coded.info.leading])

    def _begin_run(self, plan: GopPlan, video: Demuxer) -> None:
        cores, paced = self._context.cores, self._state.timed
        fits = fits_ahead(plan.wanted, video.pixels)
        # On large pictures a few frame threads are nearly as fast as splitting, in a fraction of the memory.
        is_large = video.pixels > _LARGE_PIXELS
        fits &= not (is_large and self._context.decoders.workers <= _FEW_CORES and plan.wanted > _SPARE_FRAMES // 2)
        spare = min(max(_SPARE_PIXELS // max(video.pixels, 1), 2), _SPARE_FRAMES)
        is_whole_job = self._alone and self._first_run and plan.next_entry is None
        self._splitting = fits and not paced and not is_whole_job and cores > 1
        if plan.next_entry is EntryPoint.NONE or (plan.next_entry and not video.bitstream.splittable):
            self._splitting = False
        if self._splitting or cores == 1:
            threads, ahead = 1, max(plan.wanted, _SHORTEST_RUN) + spare // 2
        elif paced:
            threads, ahead = max(cores // self._context.meter.budgets.sharing, 1), max(spare, 4)
        else:  # Frame threads often wait for each other, so it takes more of them than cores to fill the cores.
            threads, ahead = cores + (1 if is_large else 3), spare
        if plan.packets[0].info.key:
            video.note_keyframe(plan.packets[0].packet, plan.gop.preamble)
        self._run = GopTask(
            video.template, self._state, self._entry.label, threads=min(threads, _MOST_FRAME_THREADS), ahead=ahead
        )
        self._run_packets, self._first_run = 0, False
        self._context.supervisor.watch(self._run.plans)
        self._submit(self._run)

    def _put(self, plan: GopPlan) -> None:
        assert self._run is not None
        self._run.plans.put(plan, len(plan.packets))
        self._run_packets += len(plan.packets)

    def _end_run(self) -> None:
        if self._run:
            self._run.plans.close()
        self._run = None

    def _count_lost(self, frames: int) -> None:
        if frames:
            self._context.meter.drop(self._state, "corrupt", frames)
            self._context.meter.fail(self._state, f"{self._entry.label}: {DAMAGED}")

    def _check_end(self, video: Demuxer, progress: PlanState) -> None:
        label, path = self._entry.label, self._entry.location
        is_file = isinstance(path, Path) and path.is_file()
        if is_file and (missing := frames_cut_off(video, path, progress)):
            self._context.meter.read(self._state, missing)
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
