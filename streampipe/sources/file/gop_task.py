"""Consecutive GOPs of one file, which one decoder works through as the planner said."""

import heapq
import math
from collections.abc import Sequence
from functools import partial

from streampipe.batch.early import EarlyTensor, Row
from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.decoder import Decoded
from streampipe.decode.skipping import SkipPolicy
from streampipe.picture import Picture
from streampipe.runtime.channel import Channel
from streampipe.sources.file.gops import HIDDEN, Gop, GopPacket
from streampipe.sources.file.job import FileJob
from streampipe.sources.file.plain_task import PlainTask
from streampipe.sources.file.planner import GopPlan
from streampipe.sources.file.redecoding import Redecoder
from streampipe.sources.file.safety import Doubt, has_hole
from streampipe.sources.file.strategy import Strategy
from streampipe.sources.file.workers import DecodeWorker

_PACKETS_AHEAD = 256
# At full speed small frames are passed on several at a time, to share the cost of waking the caller.
# Large ones go singly, while they are still in the CPU's cache, unless the codec's own threads made them.
_CHUNK, _CHUNK_S = 32, 0.003
_EARLY_CHUNK_S, _EARLY_CHUNK_BYTES = 0.02, 24 << 20  # Those whose tensors are made can wait.
_MOST_HELD = 96  # frames that a decoder could be holding back: 16 for reordering, and a chunk


class GopTask:
    """Holds each frame that comes out against the prediction. At the first surprise it goes on the plain way.

    So it never discards a frame, nor reports damage: an error or a missing frame is a surprise like any other.
    """

    def __init__(self, job: FileJob, strategy: Strategy, redecoder: Redecoder, next_index: int) -> None:
        """The frames before ``next_index`` are other tasks'."""
        self.plans: Channel[GopPlan] = Channel(_PACKETS_AHEAD)
        self._job, self._state, self._ledger = job, job.state, job.new_ledger()
        self._strategy, self._redecoder, self._next_index = strategy, redecoder, next_index
        self._expected: list[tuple[int, GopPacket, tuple[Gop, ...]]] = []  # a heap, by index
        self._gops: tuple[Gop, ...] = ()  # the one that is being fed, after the one before it
        self._dropped: list[tuple[int, str]] = []  # a heap too; each is counted once a later frame has proved right
        self._decoded: list[Decoded] = []
        self._rows: dict[int | None, Row] = {}  # by index, of the frames that are still to come
        self._early: dict[int | None, EarlyTensor] = {}  # and of those in ``_decoded``
        self._skip_policy = SkipPolicy(job.state)
        self._is_rough = False

    def run(self, worker: DecodeWorker) -> None:
        self._job.begin(self._ledger, worker)
        self._worker, self._decoder = worker, worker.decoder_for(self._job.template, self._strategy.threads)
        self._state.can_roughen |= self._decoder.can_roughen
        try:
            self._follow_plans()
        except Doubt:
            self._go_on_plainly()
        self._ledger.is_done = True

    def _go_on_plainly(self) -> None:
        self._job.take_over(self._ledger)
        self._worker.flush(self._strategy.ahead)
        self._worker.decoder = None
        for _ in self.plans:  # The reader sees the take-over, and closes this.
            pass
        PlainTask(self._job, self._ledger, self._next_index).run(self._worker)

    def _follow_plans(self) -> None:
        for plan in self.plans:
            if plan.resumes:
                self._drain()
            self._gops = (plan.gop,) if plan.resumes else (*self._gops[-1:], plan.gop)
            self._rows.update(plan.rows.items())
            plan.rows.clear()  # A row keeps its batch's memory.
            for index in plan.sampled:
                heapq.heappush(self._dropped, (index, "sampled"))
            for coded in plan.packets:
                self._worker.context.supervisor.check()
                if not (self._state.removed or self._ledger.is_cancelled):
                    self._feed(coded, plan)
        self._drain()
        self._count_dropped(before=math.inf)

    def _feed(self, coded: GopPacket, plan: GopPlan) -> None:
        state, policy, info = self._state, self._skip_policy, coded.info
        may_skip = state.timed or state.shed_level or policy.skipping or info.leading or info.key
        if may_skip and (reason := policy.refuses(info, *self._lateness(coded, plan))):
            if policy.skipping:
                self._drain()
            if coded.wanted:
                heapq.heappush(self._dropped, (coded.index, reason))
            return
        if info.entry is EntryPoint.CLEAN and state.is_rough != self._is_rough:
            self._change_decoder()
        if self._decoder.hides_damage and has_hole(coded.packet):
            raise Doubt("a part of a packet may be missing")
        if coded.index != HIDDEN:
            heapq.heappush(self._expected, (coded.index, coded, self._gops))
        self._take(self._decoder.feed(plan.gop.labelled(coded), plan.gop.preamble))
        if self._decoded and (state.timed or self._is_chunk_full()):
            self._match()
        if len(self._expected) > _MOST_HELD + self._decoder.threads:
            raise Doubt("frames do not come out")

    def _take(self, frames: list[Decoded]) -> None:
        """The books are kept later, for several frames at once: decoding pushes the interpreter out of the cache."""
        for decoded in frames:
            if decoded.token is None and self._rows:
                decoded = decoded._replace(token=self._counted_index())
            if decoded.token in self._rows and (early := self._make_early(decoded)):
                self._early[decoded.token] = early
                decoded = Decoded(None, *decoded[1:])  # Its planes go back to the decoder.
            self._decoded.append(decoded)

    def _counted_index(self) -> int | None:
        """That of the next frame to come out, if nothing goes wrong. ``_match`` checks it."""
        position = sum(each.token != HIDDEN for each in self._decoded)
        return sorted(self._expected)[position][0] if position < len(self._expected) else None

    def _make_early(self, decoded: Decoded) -> EarlyTensor | None:
        row, maker = self._rows.pop(decoded.token), self._worker.context.batcher.early
        assert maker is not None and decoded.token is not None
        return maker.make(self._state, decoded.token, self._decoder.picture(decoded), row) if maker.is_paying else None

    def _is_chunk_full(self) -> bool:
        first, last, count = self._decoded[0], self._decoded[-1], len(self._decoded)
        held_s = last.started_s + last.work_s - first.started_s
        if early := self._early.get(last.token):
            return count >= _CHUNK or held_s > _EARLY_CHUNK_S or count * early.nbytes > _EARLY_CHUNK_BYTES
        return count >= _CHUNK or held_s > _CHUNK_S * self._decoder.threads

    def _change_decoder(self) -> None:
        """To or from one without deblocking, which only this task may use."""
        self._drain()
        self._is_rough, decoders = not self._is_rough, self._worker.context.decoders
        self._decoder = decoders.on_cpu(self._job.template, self._decoder.threads, rough=self._is_rough)

    def _lateness(self, coded: GopPacket, plan: GopPlan) -> tuple[str | None, bool]:
        """Whether a paced frame is past a ``drop`` budget, and whether the next keyframe is due already."""
        context, epoch_s = self._worker.context, self._worker.queue.epoch_s
        dropping_s = context.policy.limits.before_decoding_s("drop")
        if epoch_s is None or not dropping_s or coded.index == HIDDEN:
            return None, False
        clock_s = context.clock.now() - epoch_s
        return "budget" if clock_s - coded.time_s > min(dropping_s) else None, clock_s >= plan.next_key_s

    def _drain(self) -> None:
        self._take(self._decoder.drain())
        self._match()
        if self._expected:
            raise Doubt("a frame is missing")

    def _match(self) -> None:
        frames, self._decoded = self._decoded, []
        if self._decoder.errors:
            raise Doubt("the decoder met an error")
        if self._decoder.has_deinterlaced:  # which takes the frames on both sides
            raise Doubt("it is interlaced")
        for decoded in frames:
            if decoded.token == HIDDEN:
                continue
            if not self._expected or decoded.damaged:
                raise Doubt("a frame is not as predicted")
            _, coded, gops = heapq.heappop(self._expected)
            if decoded.token != coded.index and (gops[-1].exact or decoded.token is not None):
                raise Doubt("frames come in another order")
            self._pass_on(coded, gops, decoded)
        self._worker.flush(self._strategy.ahead)

    def _pass_on(self, coded: GopPacket, gops: Sequence[Gop], decoded: Decoded) -> None:
        state, worker = self._state, self._worker
        state.decoders[self._decoder.name] += 1
        early = self._early.pop(coded.index, None)
        if coded.wanted and state.shed_level and self._skip_policy.thins(coded.info):
            heapq.heappush(self._dropped, (coded.index, "degraded"))
        elif coded.wanted and not self._ledger.is_cancelled:
            self._next_index = coded.index + 1
            self._count_dropped(before=coded.index)
            picture, work = self._picture_of(coded, gops, decoded, early), (decoded.started_s, decoded.work_s)
            worker.context.meter.read(state)
            due_s = worker.queue.due_s(coded.time_s)
            return worker.emitter.emit(state, coded.index, coded.time_s, picture, *work, due_s=due_s, early=early)
        worker.emitter.skip(state, coded.index, decoded.started_s, decoded.work_s, None)

    def _picture_of(
        self, coded: GopPacket, gops: Sequence[Gop], decoded: Decoded, early: EarlyTensor | None
    ) -> Picture:
        decode_again = partial(self._redecoder.picture, gops, coded.index)
        if early and (maker := self._worker.context.batcher.early):
            keeps = not self._worker.is_too_large_to_keep(early.format.nbytes)
            return maker.without_planes(early, decode_again, keeps=keeps)
        picture = self._decoder.picture(decoded)
        if self._worker.is_too_large_to_keep(picture.nbytes) and gops[-1].can_decode_again and not coded.info.leading:
            picture.decode_again = decode_again
        return picture

    def _count_dropped(self, before: float) -> None:
        while self._dropped and self._dropped[0][0] < before:
            self._job.drop(self._ledger, heapq.heappop(self._dropped)[1])
