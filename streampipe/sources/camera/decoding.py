"""A camera's decoding thread. It never passes on a damaged frame, and never stays behind."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from streampipe.decode.bitstream import Kind
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import Track
from streampipe.sources.camera.feed import LiveOutlet
from streampipe.sources.camera.lag import Lag
from streampipe.sources.context import Rig
from streampipe.sources.resolve import Entry

_QUEUE_BYTES = 64 << 20
_GRACE = 0.75  # of a frame interval; see ``Newest``
_BEHIND_INTERVALS = 3
_HOPELESS_S = 1.0  # A decoder this far behind stops until the next keyframe.
_MOST_HELD = 24  # packets that a decoder could be holding back
_FAILED_KEYFRAMES = 8  # in a row, with no picture between: the codec has changed under us


@dataclass(eq=False)
class Session:
    """One connection, as both of its threads see it. Packets are known by their serial numbers."""

    template: CodecTemplate
    threads: int
    interval_s: float
    has_lag: bool
    lag: Lag = field(default_factory=Lag)
    latest_key: int = 0
    cut_off: int = 0
    failed_keyframes: int = 0

    @property
    def undecodable(self) -> bool:
        return self.failed_keyframes >= _FAILED_KEYFRAMES


class Received(NamedTuple):
    packet: Any
    kind: Kind
    serial: int
    stamp_s: float | None
    arrival_s: float
    after_loss: bool
    preamble: bytes
    session: Session


class LiveDecoding:
    def __init__(self, rig: Rig, entry: Entry, track: Track) -> None:
        self.outlet = LiveOutlet(rig, entry, track, grace=_GRACE)
        self.packets: Channel[Received | None] = rig.supervisor.watch(Channel(_QUEUE_BYTES))  # None ends a session
        self._rig, self._track = rig, track
        self._decoder: Decoder | None = None
        self._pending: dict[int, Received] = {}
        self._past_first_group = False
        self._arrival_s = self._lag_s = 0.0

    def run(self) -> None:
        try:
            for received in self.packets:
                if received is None:
                    self._drain()
                    self._decoder = None
                    continue
                if self._decoder is None:
                    session = received.session
                    self._decoder = self._rig.decoders.make(session.template, session.threads, None, strict=True)
                    self.outlet.restart(session.interval_s)
                self._feed(received, self._decoder)
        finally:
            self._decoder = None
        self.outlet.inlet.close()
        if self._track.live:
            self._rig.meter.activate(self._track, False)

    def _feed(self, received: Received, decoder: Decoder) -> None:
        gate, kind = self.outlet.gate, received.kind
        reason = gate.refuses(kind, *self._lateness(received))
        if received.after_loss and not gate.skipping and (received.packet.is_corrupt or not kind.key):
            self._drain()  # What the decoder still holds is whole.
            reason = gate.skipping = "corrupt"
        if reason or (kind.leading and not self._past_first_group):
            if gate.skipping:
                self._drain()
            if kind.picture:
                self.outlet.skip(reason or "stale")
            return
        if kind.key:
            self._past_first_group = not decoder.fresh
            received.session.failed_keyframes += 1
        if kind.picture:
            self._pending[received.serial] = received
        received.packet.pts, received.packet.dts = received.serial, None
        self._arrival_s = received.arrival_s
        self._pass_on(decoder.feed(received.packet, received.preamble), decoder, on_beat=True)
        if gate.skipping:
            self._drain()
        while len(self._pending) > _MOST_HELD:
            del self._pending[next(iter(self._pending))]
            self.outlet.skip("corrupt")

    def _lateness(self, received: Received) -> tuple[str | None, bool]:
        """Judged by the wait for this decoder alone: skipping does nothing about a delay upstream."""
        meter = self._rig.meter
        wait_s = meter.clock.now() - received.arrival_s
        dropping = meter.budgets.before_decoding_s("drop")
        behind_s = _BEHIND_INTERVALS * self.outlet.rate.interval_s
        patience_s = min(dropping) if dropping else max([behind_s, *meter.budgets.before_decoding_s()])
        if wait_s <= patience_s:
            return None, False
        return "budget" if dropping else "stale", received.session.latest_key > received.serial or wait_s > _HOPELESS_S

    def _drain(self) -> None:
        if self._decoder:
            self._pass_on(self._decoder.drain(), self._decoder, on_beat=False)
            self._decoder.errors = 0
        for _ in self._pending:
            self.outlet.skip("corrupt")
        self._pending.clear()

    def _pass_on(self, frames: list[Decoded], decoder: Decoder, *, on_beat: bool) -> None:
        """A frame arrives with the packet that lets it out of the decoder, which for B-frame streams is a later one."""
        gate = self.outlet.gate
        if decoder.errors or any(decoded.damaged for decoded in frames):
            gate.skipping = "corrupt"  # Every frame up to the next keyframe would show it.
        for decoded in frames:
            if (received := self._pending.pop(decoded.token or 0, None)) is None:
                continue
            session = received.session
            if gate.skipping == "corrupt" or received.serial == session.cut_off or received.packet.is_corrupt:
                self.outlet.skip("corrupt")
                continue
            session.failed_keyframes = 0
            self._track.decoders[decoder.name] += 1
            if on_beat and session.has_lag:
                self._lag_s = session.lag.of(self._arrival_s, received.stamp_s)
            picture, work = partial(decoder.picture, decoded), (decoded.started_s, decoded.work_s)
            self.outlet.offer(picture, received.kind, received.stamp_s, self._arrival_s, self._lag_s, work)
