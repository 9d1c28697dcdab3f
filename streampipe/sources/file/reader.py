"""Reads a video file's packets, and hands its GOPs to the decoding threads."""

import dataclasses
from pathlib import Path

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.errors import SourceError
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.gop_task import DAMAGED, GopTask
from streampipe.sources.file.planner import GopPlan, Planner, PlanState
from streampipe.sources.file.playlist import Turn
from streampipe.sources.file.redecoding import Redecoder
from streampipe.sources.file.seeking import seek_to_start
from streampipe.sources.file.strategy import SHORTEST_TASK, choose_strategy
from streampipe.sources.file.truncation import frames_cut_off, goes_on_as_another


class FileReader:
    """A task is a few GOPs while the file is being split. Once it is not, the rest of the file is one task."""

    def __init__(self, source: ResolvedSource, video: Demuxer, turn: Turn) -> None:
        self._source, self._video, self._turn = source, video, turn
        self._context, self._state = turn.context, turn.state
        self._redecoder = Redecoder(video.template, turn.context.options.color_matrix)
        self._task: GopTask | None = None
        self._task_packets = 0
        self._splitting = self._is_first_task = True

    def read(self) -> None:
        context, state, options, video = self._context, self._state, self._context.options, self._video
        fps = self._source.settings.fps
        planner = Planner(video, fps, options.start, options.end)
        if self._source.shard:
            self._source.shard.begin(video, planner, options.start)
        else:
            seek_to_start(video, planner.progress, options.start)
            state.expected = 0 if options.start or options.end else video.stream.frames
        try:
            for plan in planner.plans():
                context.supervisor.check()
                if state.removed:
                    break
                state.interval_s = max(planner.progress.rate.interval_s, 1 / fps if fps else 0)
                context.meter.read(state, plan.read)
                context.meter.drop(state, "sampled", plan.sampled)
                self._count_lost(plan.lost)
                if plan.packets:
                    self._add(plan)
        finally:
            self._end_task()
        if planner.reached_end:
            self._check_end(video, planner.progress)

    def _add(self, plan: GopPlan) -> None:
        can_cut = self._splitting and plan.gop.entry is not EntryPoint.NONE and self._video.bitstream.splittable
        if self._task and can_cut and self._task_packets >= SHORTEST_TASK:
            plan = self._cut_before(plan)
        if not self._task:
            self._begin_task(plan)
        self._put(plan)

    def _cut_before(self, plan: GopPlan) -> GopPlan:
        """An open GOP's leading frames refer to both sides of its keyframe, so the task that ends decodes those."""
        last = max((i for i, coded in enumerate(plan.packets) if coded.info.leading), default=-1)
        if last >= 0:
            overlap = [
                coded if coded.info.leading else dataclasses.replace(coded, wanted=False)
                for coded in plan.packets[: last + 1]
            ]
            self._put(dataclasses.replace(plan, packets=overlap))
        self._end_task()
        return dataclasses.replace(plan, packets=[coded for coded in plan.packets if not coded.info.leading])

    def _begin_task(self, plan: GopPlan) -> None:
        context, video = self._context, self._video
        strategy = choose_strategy(
            video,
            plan,
            cores=context.cores,
            workers=context.decoders.workers,
            paced_among=context.policy.limits.sharing if self._state.timed else 0,
            is_only_task=self._turn.is_last and self._is_first_task,
        )
        self._splitting = strategy.why_not_split is None
        if plan.packets[0].info.key:
            video.note_keyframe(plan.packets[0].packet, plan.gop.preamble)
        redecoder = self._redecoder if video.bitstream.splittable else None
        self._task = GopTask(video.template, self._state, self._source.label, strategy, redecoder)
        self._task_packets, self._is_first_task = 0, False
        context.supervisor.watch(self._task.plans)
        self._turn.submit(self._task)

    def _put(self, plan: GopPlan) -> None:
        assert self._task is not None
        self._task.plans.put(plan, len(plan.packets))
        self._task_packets += len(plan.packets)

    def _end_task(self) -> None:
        if self._task:
            self._task.plans.close()
        self._task = None

    def _count_lost(self, frames: int) -> None:
        if frames:
            self._context.meter.drop(self._state, "corrupt", frames)
            self._context.meter.fail(self._state, f"{self._source.label}: {DAMAGED}")

    def _check_end(self, video: Demuxer, progress: PlanState) -> None:
        label, path = self._source.label, self._source.location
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
