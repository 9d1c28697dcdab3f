"""Consecutive GOPs of one file, which one decoder works through."""

import heapq
from functools import partial

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.skipping import SkipPolicy
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import SourceState
from streampipe.sources.file.gops import Gop, GopPacket
from streampipe.sources.file.planner import GopPlan
from streampipe.sources.file.redecoding import Redecoder
from streampipe.sources.file.strategy import Strategy
from streampipe.sources.file.workers import DecodeWorker

DAMAGED = "damaged or cut short"
_PACKETS_AHEAD = 256
# At full speed small frames are passed on several at a time, to share the cost of waking the caller.
# Large ones go singly, while they are still in the cache, unless the codec's own threads made them.
_CHUNK, _CHUNK_S = 32, 0.003
_MOST_HELD = 96  # frames that a decoder could be holding back: 16 for reordering, and a chunk


class GopTask:
    """Matches the frames that come out with the packets that went in, and accounts for those that never do."""

    def __init__(
        self, template: CodecTemplate, state: SourceState, label: str, strategy: Strategy, redecoder: Redecoder | None
    ) -> None:
        self.plans: Channel[GopPlan] = Channel(_PACKETS_AHEAD)
        self._threads, self._ahead, self._redecoder = strategy.threads, strategy.ahead, redecoder
        self._template, self._state, self._label = template, state, label
        self._pending: list[tuple[int, GopPacket, Gop]] = []  # a heap, in display order
        self._decoded: list[Decoded] = []
        self._skip_policy = SkipPolicy(state)
        self._counting = False
        self._forgiven_until = -1
        self._phantoms = 0

    def run(self, worker: DecodeWorker) -> None:
        decoder = worker.decoder
        if not decoder or decoder.template is not self._template or decoder.threads != self._threads:
            worker.decoder = decoder = None  # Its memory can then serve the next one.
            worker.decoder = decoder = worker.context.decoders.make(self._template, self._threads, worker.number)
        self._worker, self._decoder, self._meter = worker, decoder, worker.context.meter
        decoder.errors = 0
        for plan in self.plans:
            if plan.resumes:
                self._drain()
            self._counting = not plan.gop.exact
            if plan.first:
                self._forgiven_until = max((coded.order for coded in plan.packets), default=-1)
            for coded in plan.packets:
                worker.context.supervisor.check()
                if not self._state.removed:
                    self._feed(coded, plan, decoder)
            if plan.lead_in:
                decoder.errors = 0
        self._drain()

    def _feed(self, coded: GopPacket, plan: GopPlan, decoder: Decoder) -> None:
        may_skip = (
            self._state.timed
            or self._state.shed_level
            or self._skip_policy.skipping
            or coded.info.leading
            or coded.info.key
        )
        if may_skip and (reason := self._skip_policy.refuses(coded.info, *self._lateness(coded, plan))):
            if self._skip_policy.skipping:
                self._drain()
            self._meter.drop(self._state, reason, coded.wanted)
            return
        if coded.order >= 0:
            heapq.heappush(self._pending, (coded.order, coded, plan.gop))
        # A frame carries its packet's pts. Where frames are matched by counting, only clean keyframes are sure.
        coded.packet.pts = coded.order if plan.gop.exact or coded.info.entry is EntryPoint.CLEAN else None
        coded.packet.dts = None
        frames = self._decoded
        frames += decoder.feed(coded.packet, plan.gop.preamble)
        held_s = frames[-1].started_s + frames[-1].work_s - frames[0].started_s if frames else 0
        if frames and (self._state.timed or len(frames) >= _CHUNK or held_s > _CHUNK_S * decoder.threads):
            self._match()
        while len(self._pending) > _MOST_HELD + decoder.threads:
            self._give_up(heapq.heappop(self._pending)[1])

    def _lateness(self, coded: GopPacket, plan: GopPlan) -> tuple[str | None, bool]:
        """Whether a paced frame is past a ``drop`` budget, and whether the next keyframe is due already."""
        epoch_s, dropping_s = self._worker.queue.epoch_s, self._worker.context.policy.limits.before_decoding_s("drop")
        if epoch_s is None or not dropping_s or coded.order < 0:
            return None, False
        clock_s = self._meter.clock.now() - epoch_s
        return "budget" if clock_s - coded.time_s > min(dropping_s) else None, clock_s >= plan.next_key_s

    def _drain(self) -> None:
        self._decoded += self._decoder.drain()
        self._match()
        while self._pending:
            self._give_up(heapq.heappop(self._pending)[1])
        if self._decoder.errors:
            self._damaged()

    def _match(self) -> None:
        pending, frames, self._decoded = self._pending, self._decoded, []
        for decoded in frames:
            if pending and decoded.token != pending[0][0] and decoded.token is not None:
                if any(order == decoded.token for order, *_ in pending):
                    while pending[0][0] != decoded.token:
                        self._give_up(heapq.heappop(pending)[1])
                elif not self._counting:
                    continue
            if pending:
                self._pass_on(*heapq.heappop(pending)[1:], decoded)
        self._worker.flush(self._ahead)

    def _pass_on(self, coded: GopPacket, gop: Gop, decoded: Decoded) -> None:
        state, index = self._state, coded.index - self._phantoms
        state.decoders[self._decoder.name] += 1
        if decoded.damaged and not self._is_lead_in(coded):
            self._damaged()
        if coded.wanted and not (state.shed_level and self._skip_policy.thins(coded.info)):
            picture = self._decoder.picture(decoded)
            if (
                self._redecoder
                and self._worker.is_too_large_to_keep(picture)
                and self._stands_alone(coded, gop, decoded)
            ):
                picture.decode_again = partial(self._redecoder.picture, gop, coded.order)
            self._worker.emit(state, index, coded.time_s, picture, decoded.started_s, decoded.work_s)
        else:
            reason = "degraded" if coded.wanted else None
            self._worker.emitter.skip(state, index, decoded.started_s, decoded.work_s, reason)

    def _stands_alone(self, coded: GopPacket, gop: Gop, decoded: Decoded) -> bool:
        """Whether the packets of its own GOP are sure to give this frame again."""
        is_whole = not (self._decoder.errors or decoded.damaged or gop.suspect)
        return is_whole and gop.exact and gop.entry is not EntryPoint.NONE and not coded.info.leading

    def _give_up(self, coded: GopPacket) -> None:
        """A packet made no frame. Without any error, in some codecs and at a file's start, it never held one."""
        if self._is_lead_in(coded):
            return
        if not self._decoder.errors and (coded.order <= self._forgiven_until or not self._template.one_frame_a_packet):
            self._phantoms += 1
            self._meter.read(self._state, -coded.wanted)
        else:
            self._meter.drop(self._state, "corrupt", coded.wanted)
            self._damaged()

    def _is_lead_in(self, coded: GopPacket) -> bool:
        return not coded.wanted and coded.time_s < self._worker.context.options.start

    def _damaged(self) -> None:
        self._meter.fail(self._state, f"{self._label}: {DAMAGED}")
