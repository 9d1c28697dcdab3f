"""A camera's decoding thread. It never passes on a damaged frame, and never stays behind."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from streampipe.decode.bitstream import PacketInfo
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.options.source import Source
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import SourceState
from streampipe.sources.camera.feed import LiveFeed
from streampipe.sources.camera.lag import Lag
from streampipe.sources.context import SourceContext

_QUEUE_BYTES = 64 << 20
_GRACE = 0.75  # of a frame interval; see ``LatestQueue``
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
    info: PacketInfo
    serial: int
    pts_s: float | None
    arrival_s: float
    after_loss: bool
    preamble: bytes
    session: Session


class LiveDecoding:
    def __init__(self, context: SourceContext, settings: Source, state: SourceState) -> None:
        self.feed = LiveFeed(context, settings, state, grace=_GRACE)
        self.packets: Channel[Received | None] = context.supervisor.watch(Channel(_QUEUE_BYTES))  # None ends a session
        self._context, self._state = context, state
        self._decoder: Decoder | None = None
        self._pending: dict[int, Received] = {}
        self._past_first_gop = False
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
                    self._decoder = self._context.decoders.make(session.template, session.threads, None, strict=True)
                    self.feed.restart(session.interval_s)
                self._decode(received, self._decoder)
        finally:
            self._decoder = None
        self.feed.close()

    def _decode(self, received: Received, decoder: Decoder) -> None:
        skip_policy, info = self.feed.skip_policy, received.info
        reason = skip_policy.refuses(info, *self._lateness(received))
        if received.after_loss and not skip_policy.skipping and (received.packet.is_corrupt or not info.key):
            self._drain()  # What the decoder still holds is whole.
            reason = skip_policy.skipping = "corrupt"
        if reason or (info.leading and not self._past_first_gop):
            if skip_policy.skipping:
                self._drain()
            if info.picture:
                self.feed.skip(reason or "stale")
            return
        if info.key:
            self._past_first_gop = not decoder.fresh
            received.session.failed_keyframes += 1
        if info.picture:
            self._pending[received.serial] = received
        received.packet.pts, received.packet.dts = received.serial, None
        self._arrival_s = received.arrival_s
        self._pass_on(decoder.feed(received.packet, received.preamble), decoder, on_beat=True)
        if skip_policy.skipping:
            self._drain()
        while len(self._pending) > _MOST_HELD:
            del self._pending[next(iter(self._pending))]
            self.feed.skip("corrupt")

    def _lateness(self, received: Received) -> tuple[str | None, bool]:
        """Judged by the wait for this decoder alone: skipping does nothing about a delay upstream."""
        limits = self._context.policy.limits
        wait_s = self._context.clock.now() - received.arrival_s
        dropping = limits.before_decoding_s("drop")
        behind_s = _BEHIND_INTERVALS * self.feed.rate.interval_s
        patience_s = min(dropping) if dropping else max([behind_s, *limits.before_decoding_s()])
        if wait_s <= patience_s:
            return None, False
        return "budget" if dropping else "stale", received.session.latest_key > received.serial or wait_s > _HOPELESS_S

    def _drain(self) -> None:
        if self._decoder:
            self._pass_on(self._decoder.drain(), self._decoder, on_beat=False)
            self._decoder.errors = 0
        for _ in self._pending:
            self.feed.skip("corrupt")
        self._pending.clear()

    def _pass_on(self, frames: list[Decoded], decoder: Decoder, *, on_beat: bool) -> None:
        """A frame arrives with the packet that lets it out of the decoder, which for B-frame streams is a later one."""
        skip_policy = self.feed.skip_policy
        if decoder.errors or any(decoded.damaged for decoded in frames):
            skip_policy.skipping = "corrupt"  # Every frame up to the next keyframe would show it.
        for decoded in frames:
            if (received := self._pending.pop(decoded.token or 0, None)) is None:
                continue
            session = received.session
            if skip_policy.skipping == "corrupt" or received.serial == session.cut_off or received.packet.is_corrupt:
                self.feed.skip("corrupt")
                continue
            session.failed_keyframes = 0
            self._state.decoders[decoder.name] += 1
            if on_beat and session.has_lag:
                self._lag_s = session.lag.of(self._arrival_s, received.pts_s)
            picture, work = partial(decoder.picture, decoded), (decoded.started_s, decoded.work_s)
            self.feed.offer(picture, received.info, received.pts_s, self._arrival_s, self._lag_s, work)
