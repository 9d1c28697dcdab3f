"""Reads a video file's packets, and hands its GOPs to the decoding threads."""

import contextlib
import dataclasses
from collections import deque
from functools import partial
from operator import attrgetter
from pathlib import Path

from streampipe.batch.early import Row
from streampipe.decode.container import Demuxer
from streampipe.decode.decoder import Decoder
from streampipe.runtime.clock import Clock
from streampipe.sources.base import ResolvedSource
from streampipe.sources.file.gop_task import GopTask
from streampipe.sources.file.job import FileJob
from streampipe.sources.file.plain_task import PlainTask
from streampipe.sources.file.planner import GopPlan, Planner
from streampipe.sources.file.playlist import Turn
from streampipe.sources.file.redecoding import Redecoder
from streampipe.sources.file.safety import Doubt, why_plain
from streampipe.sources.file.seeking import seek_to_start
from streampipe.sources.file.strategy import SHORTEST_TASK, choose_strategy


def read_file(source: ResolvedSource, video: Demuxer, turn: Turn, wanted: frozenset[int] | None) -> None:
    """It closes the video, or has a task do so. ``wanted`` stands in for ``fps``."""
    job, options = FileJob(source, video, turn, wanted), turn.context.options
    turn.state.expected = 0 if source.shard or options.start or options.end else video.stream.frames
    if options.record and video.can_reopen and not isinstance(source.location, Path):
        turn.state.open_video = video.open_again
    if not why_plain(video):
        with contextlib.closing(video):
            _PlannedReader(job, turn).read()
    elif source.shard and not source.shard.takes_whole_files:
        video.close()
    else:
        turn.submit(PlainTask(job, job.new_ledger(), 0, video))


class _PlannedReader:
    """A task is a few GOPs while the file is being split. Once it is not, the rest of the file is one task."""

    def __init__(self, job: FileJob, turn: Turn) -> None:
        self._job, self._turn = job, turn
        self._redecoder = Redecoder(
            partial(
                Decoder,
                job.template,
                1,
                job.context.options.color_matrix,
                Clock(),
                deblock=job.context.decoders.deblock,
            )
        )
        self._task: GopTask | None = None
        self._task_packets = 0
        self._splitting = self._is_first_task = True
        self._next_index = 0  # Tasks have been given the frames before this one.
        self._sampled: deque[int] = deque()  # the frames from there on that ``fps`` passes over

    def read(self) -> None:
        job = self._job
        if maker := job.context.batcher.early:
            maker.begin_file()
        try:
            self._follow_planner()
        except Doubt:
            self._end_task()
            self._turn.submit(PlainTask(job, job.new_ledger(), self._next_index))
        else:
            job.drop(job.new_ledger(), "sampled", len(self._sampled))
        finally:
            self._end_task()

    def _follow_planner(self) -> None:
        job = self._job
        planner = Planner(job.video, job.selection, job.shard)
        (job.shard.begin if job.shard else seek_to_start)(planner)
        planner.first_gops = []
        for plan in planner.plans():
            job.context.supervisor.check()
            if job.state.removed or job.is_taken_over:
                return
            job.state.interval_s = planner.counter.interval_s
            self._sampled += plan.sampled
            if plan.packets:
                self._add(plan)

    def _add(self, plan: GopPlan) -> None:
        if self._task and self._splitting and self._task_packets >= SHORTEST_TASK:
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
        job, context, maker = self._job, self._job.context, self._job.context.batcher.early
        tensor_bytes = 0
        if maker and self._may_be_early(plan):
            tensor_bytes = maker.tensor_bytes(job.state, job.video.picture_size, job.video.plane_bytes)
        strategy = choose_strategy(
            job.video,
            plan,
            cores=context.cores,
            workers=context.decoders.workers,
            reach=context.decoders.reach,
            paced_among=context.paced_among(job.state),
            is_only_task=self._turn.is_last and self._is_first_task,
            tensor_bytes=tensor_bytes,
            for_clips=bool(context.options.clip),
        )
        self._splitting, self._is_early = strategy.why_not_split is None, strategy.is_early
        job.video.note_keyframe(plan.gop.packets[0].packet, plan.gop.preamble)
        context.decoders.expect(job.template)
        self._task = GopTask(job, strategy, self._redecoder, self._next_index)
        self._task_packets, self._is_first_task = 0, False
        context.supervisor.watch(self._task.plans)
        self._turn.submit(self._task)

    def _put(self, plan: GopPlan) -> None:
        """With it go the sampled frames before its last wanted one, so that each task has a run of indices."""
        assert self._task is not None
        self._next_index = max([self._next_index, *(coded.index + 1 for coded in plan.packets if coded.wanted)])
        sampled = []
        while self._sampled and self._sampled[0] < self._next_index:
            sampled.append(self._sampled.popleft())
        self._task.plans.put(dataclasses.replace(plan, sampled=sampled, rows=self._rows_for(plan)), len(plan.packets))
        self._task_packets += len(plan.packets)

    def _rows_for(self, plan: GopPlan) -> dict[int, Row]:
        job, maker = self._job, self._job.context.batcher.early
        if maker is None or not maker.is_paying or job.state.timed:
            return {}
        wanted = sorted((coded for coded in plan.packets if coded.wanted), key=attrgetter("index"))
        rows = {coded: maker.next_row() for coded in wanted}
        if not (self._is_early and self._may_be_early(plan)):
            return {}
        return {coded.index: row for coded, row in rows.items() if not coded.info.leading}

    def _may_be_early(self, plan: GopPlan) -> bool:
        """Where only some frames are wanted, decoding again is slow. A dataset never asks for that."""
        is_dense = not plan.sampled and self._job.selection.wanted is None
        return plan.gop.can_decode_again and (is_dense or self._job.state.clips is not None)

    def _end_task(self) -> None:
        if self._task:
            self._task.plans.close()
        self._task = None
