"""A run: consecutive stretches of one file that one decoder works through."""

import heapq

from streampipe.batch.queues import Lane
from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.skipping import Gate
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import Track
from streampipe.sources.file.gops import Step
from streampipe.sources.file.planner import Stretch
from streampipe.sources.file.workers import Worker

DAMAGED = "damaged or cut short"
_PACKETS_AHEAD = 256
# At full speed small frames are passed on several at a time, to share the cost of waking the caller.
# Large ones go singly, while they are still in the cache, unless the codec's own threads made them.
_BUNCH, _BUNCH_S = 32, 0.003
_MOST_HELD = 96  # frames that a decoder could be holding back: 16 for reordering, and a bunch


class Run:
    """Matches the frames that come out with the steps that went in, and accounts for those that never do."""

    def __init__(self, template: CodecTemplate, track: Track, label: str, *, threads: int, ahead: int) -> None:
        self.stretches: Channel[Stretch] = Channel(_PACKETS_AHEAD)
        self.threads = threads
        self.ahead = ahead
        self._template, self._track, self._label = template, track, label
        self._pending: list[tuple[int, Step]] = []  # a heap, in display order
        self._decoded: list[Decoded] = []
        self._gate = Gate(track)
        self._counting = False
        self._forgiven_until = -1
        self._phantoms = 0

    def run(self, worker: Worker, lane: Lane) -> None:
        decoder = worker.decoder
        if not decoder or decoder.template is not self._template or decoder.threads != self.threads:
            worker.decoder = decoder = None  # Its memory can then serve the next one.
            worker.decoder = decoder = worker.rig.decoders.make(self._template, self.threads, worker.number)
        self._worker, self._lane, self._decoder, self._meter = worker, lane, decoder, worker.rig.meter
        decoder.errors = 0
        for stretch in self.stretches:
            if stretch.resumes:
                self._drain()
            self._counting = not stretch.group.exact
            if stretch.first:
                self._forgiven_until = max((step.order for step in stretch.steps), default=-1)
            for step in stretch.steps:
                worker.rig.supervisor.check()
                if not self._track.removed:
                    self._feed(step, stretch, decoder)
            if stretch.lead_in:
                decoder.errors = 0
        self._drain()

    def _feed(self, step: Step, stretch: Stretch, decoder: Decoder) -> None:
        may_skip = (
            self._track.timed or self._track.shed_level or self._gate.skipping or step.kind.leading or step.kind.key
        )
        if may_skip and (reason := self._gate.refuses(step.kind, *self._lateness(step, stretch))):
            if self._gate.skipping:
                self._drain()
            self._meter.drop(self._track, reason, step.wanted)
            return
        if step.order >= 0:
            heapq.heappush(self._pending, (step.order, step))
        # A frame carries its packet's pts. Where frames are matched by counting, only clean keyframes are sure.
        step.packet.pts = step.order if stretch.group.exact or step.kind.entry is EntryPoint.CLEAN else None
        step.packet.dts = None
        frames = self._decoded
        frames += decoder.feed(step.packet, stretch.group.preamble)
        held_s = frames[-1].started_s + frames[-1].work_s - frames[0].started_s if frames else 0
        if frames and (self._track.timed or len(frames) >= _BUNCH or held_s > _BUNCH_S * decoder.threads):
            self._match()
        while len(self._pending) > _MOST_HELD + decoder.threads:
            self._give_up(heapq.heappop(self._pending)[1])

    def _lateness(self, step: Step, stretch: Stretch) -> tuple[str | None, bool]:
        """Whether a paced frame is past a ``drop`` budget, and whether the next keyframe is due already."""
        epoch_s, dropping_s = self._worker.inlet.epoch_s, self._meter.budgets.before_decoding_s("drop")
        if epoch_s is None or not dropping_s or step.order < 0:
            return None, False
        clock_s = self._meter.clock.now() - epoch_s
        return "budget" if clock_s - step.time_s > min(dropping_s) else None, clock_s >= stretch.next_key_s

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
                if any(order == decoded.token for order, _ in pending):
                    while pending[0][0] != decoded.token:
                        self._give_up(heapq.heappop(pending)[1])
                elif not self._counting:
                    continue
            if pending:
                self._pass_on(heapq.heappop(pending)[1], decoded)
        self._worker.emit(self._lane, self.ahead)

    def _pass_on(self, step: Step, decoded: Decoded) -> None:
        track, index = self._track, step.index - self._phantoms
        track.decoders[self._decoder.name] += 1
        if decoded.damaged and not self._is_lead_in(step):
            self._damaged()
        if step.wanted and not (track.shed_level and self._gate.thins(step.kind)):
            picture = self._decoder.picture(decoded)
            self._worker.add(track, index, step.time_s, picture, decoded.started_s, decoded.work_s)
        else:
            self._meter.note("decode", track, index, decoded.started_s, decoded.work_s)
            self._meter.drop(track, "degraded", step.wanted)

    def _give_up(self, step: Step) -> None:
        """A step made no frame. Without any error, in some codecs and at a file's start, it never held one."""
        if self._is_lead_in(step):
            return
        if not self._decoder.errors and (step.order <= self._forgiven_until or not self._template.one_frame_a_packet):
            self._phantoms += 1
            self._meter.read(self._track, -step.wanted)
        else:
            self._meter.drop(self._track, "corrupt", step.wanted)
            self._damaged()

    def _is_lead_in(self, step: Step) -> bool:
        return not step.wanted and step.time_s < self._worker.rig.options.start

    def _damaged(self) -> None:
        self._meter.fail(self._track, f"{self._label}: {DAMAGED}")
