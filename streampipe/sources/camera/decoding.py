"""Decoding one connection's frames. It never passes on a damaged one, and never stays behind."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.hevc_references import References
from streampipe.errors import SourceError
from streampipe.sources.camera.feed import LiveFeed
from streampipe.sources.camera.intake import Intake, Received
from streampipe.sources.camera.lag import Lag
from streampipe.sources.camera.refresh import GradualJoin
from streampipe.sources.camera.stream import UNDECODABLE, Description
from streampipe.sources.camera.watchdog import LOSING_PACKETS
from streampipe.sources.context import SourceContext

_JOINING = "joining"  # the reason for frames before the first picture, which are not counted
_BEHIND_INTERVALS = 3
_HOPELESS_S = 1.0  # A decoder this far behind stops until the next keyframe.
_JOIN_BEHIND_S = 5.0
_MOST_HELD = 24  # packets that a decoder could be holding back
_FAILED_KEYFRAMES = 8  # in a row, with no picture between: the codec has changed under us
_ONE_CORE_PIXELS_A_SECOND = 150e6  # 1080p at 72 fps, or 4K at 18


class _Kind(NamedTuple):
    threads: int
    is_strict: bool
    is_rough: bool


def decoder_threads(pixels: int, interval_s: float, cores: int) -> int:
    """Each frame thread adds a frame of delay, so there are several only where one core might not keep up."""
    return min(cores, 4) if pixels / interval_s > _ONE_CORE_PIXELS_A_SECOND else 1


class LiveDecoding:
    """While the skip policy is ``skipping``, the decoder is empty, and waits for a place to begin again."""

    def __init__(self, context: SourceContext, feed: LiveFeed, intake: Intake, on_picture: Callable[[], None]) -> None:
        self.failure: str | None = None  # why this connection will give no picture
        self._context, self._feed, self._intake, self._on_picture = context, feed, intake, on_picture
        self._skipper, self._watchdog = feed.skip_policy, intake.watchdog
        self._skipper.skipping = _JOINING
        self._description: Description | None = None
        self._decoder: Decoder | None = None
        self._decoder_kind: _Kind | None = None
        self._pending: dict[int, Received] = {}  # in the decoder, by serial number
        self._arrivals_s: deque[float] = deque()
        self._lag, self._lag_s = Lag(), 0.0
        self._pixels = self._keyframes = self._failed_keyframes = 0
        # After a start at an open GOP or a gradual refresh, FFmpeg holds back what is shown before some time.
        self._whole_from_s, self._reason_before = -math.inf, _JOINING
        self._join: GradualJoin | None = None
        self._references: References | None = None  # after a gradual join, whose decoder reports nothing missing

    def take(self, received: Received) -> None:
        try:
            self._note_damage(received)
            self._decode(received)
        except SourceError as error:  # from its headers, such as a size over the limit
            self.failure = str(error).removeprefix(f"{self._intake.stream.label}: ")
            self._give_up(received, "corrupt")
        if self._failed_keyframes >= _FAILED_KEYFRAMES:
            self.failure = UNDECODABLE

    def finish(self) -> None:
        """Pass on what the decoder still holds, which is whole."""
        if self._decoder:
            self._pass_on(self._decoder.drain(), self._decoder, on_beat=False)
            self._decoder.errors = 0
        for received in self._pending.values():
            self._never_came_out(received)
        self._pending.clear()
        if self._references:
            self._references = self._decoder = None

    def _stop(self, reason: str) -> None:
        self.finish()
        self._join, self._skipper.skipping = None, self._skipper.skipping or reason

    def _note_damage(self, received: Received) -> None:
        packet, loss = received.arrival.packet, received.loss
        if self._references and (received.info.key or not self._references.are_all_known(bytes(packet))):
            loss = loss or "corrupt"
        if loss or packet.is_corrupt:
            self._stop(loss or "corrupt")
            if self._intake.has_joined and loss != "stale":
                self._watchdog.why_no_picture = LOSING_PACKETS

    def _decode(self, received: Received) -> None:
        skipper, info, packet = self._skipper, received.info, received.arrival.packet
        stopped_for = skipper.skipping
        self._keyframes += info.key
        reason = skipper.refuses(info, *self._lateness(received))
        if info.key and packet.is_corrupt:
            reason = skipper.skipping = "corrupt"
        elif info.key and reason:
            self._watchdog.saw_picture()
        if reason:
            if skipper.skipping:
                self.finish()
                self._try_to_join(received)
            return self._give_up(received, reason)
        if info.key:
            self._begin_gop(received, stopped_for)
        assert self._decoder is not None
        if info.picture:
            if not received.is_counted:  # It was queued before a gradual join had ended.
                self._context.meter.read(self._feed.state)
            self._pending[received.serial] = received._replace(is_counted=True)
        packet.pts, packet.dts = received.serial, None
        self._arrivals_s.append(received.arrival.arrival_s)
        self._pass_on(self._decoder.feed(packet, received.preamble), self._decoder, on_beat=True)
        if skipper.skipping:
            self.finish()
        while len(self._pending) > _MOST_HELD:
            self._never_came_out(self._pending.pop(next(iter(self._pending))))

    def _describe(self, received: Received) -> Description:
        if self._description is None:
            self._description = self._intake.stream.describe(received.preamble + bytes(received.arrival.packet))
            self._pixels = self._description.pixels
            self._feed.restart(self._description.interval_s)
        return self._description

    def _begin_gop(self, received: Received, stopped_for: str | None) -> None:
        """Where nothing before this keyframe is needed, the decoder may change."""
        info, template = received.info, self._describe(received).template
        self._join, self._skipper.has_keyframes = None, not info.gradual
        self._failed_keyframes += 1
        is_clean = info.entry is EntryPoint.CLEAN
        if not (stopped_for or is_clean):
            return
        if template.keyframe is None and not (info.gradual or self._intake.stream.bitstream.interlaced):
            template.keyframe = received.preamble + bytes(received.arrival.packet)
        # After any other start, H.264 pictures release references that we never had, which a strict decoder refuses.
        is_strict = is_clean or template.codec != "h264"
        threads, state = (
            decoder_threads(self._pixels, self._feed.rate.interval_s, self._context.cores),
            self._feed.state,
        )
        kind = _Kind(threads, is_strict, state.is_rough)
        if self._decoder is None or kind != self._decoder_kind:
            self.finish()
            self._skipper.skipping = None
            decoders = self._context.decoders
            if self._intake.stream.shows_loss and not kind.is_rough:
                decoder = decoders.make(template, threads, None, strict=is_strict)
            else:
                decoder = decoders.on_cpu(template, threads, strict=is_strict, rough=kind.is_rough)
            state.can_roughen |= decoder.can_roughen
            self._use(decoder, kind)
        if stopped_for:
            self._whole_from_s, self._reason_before = -math.inf if is_strict else math.inf, stopped_for

    def _use(self, decoder: Decoder, kind: _Kind | None) -> None:
        self._decoder, self._decoder_kind = decoder, kind
        self._arrivals_s = deque(maxlen=decoder.delay + 1)

    def _try_to_join(self, received: Received) -> None:
        """Without a keyframe, in a stream that has not shown that it sends them."""
        stream, context = self._intake.stream, self._context
        is_overloaded = self._skipper.skipping not in (_JOINING, "corrupt") and self._skipper.has_keyframes
        if stream.codec != "hevc" or self._keyframes > 1 or is_overloaded or received.arrival.packet.is_corrupt:
            return
        if context.clock.now() - received.arrival.arrival_s > _JOIN_BEHIND_S or not received.preamble:
            self._join = None
            return

        def make(first: Received) -> Decoder:
            template, matrix = self._describe(first).template, context.options.color_matrix
            return Decoder(template, 1, matrix, context.clock, shows_all=True, deblock=context.decoders.deblock)

        self._join = self._join or GradualJoin(make)
        if decoder := self._join.add(received):
            decoder.errors, self._references, self._join = 0, self._join.references, None
            self._skipper.skipping, self._skipper.has_keyframes, self._intake.has_joined = None, False, True
            self._use(decoder, None)

    def _lateness(self, received: Received) -> tuple[str | None, bool]:
        """Judged by the wait for this decoder alone: skipping does nothing about a delay upstream."""
        limits = self._context.policy.limits
        wait_s = self._context.clock.now() - received.arrival.arrival_s
        dropping = limits.before_decoding_s("drop")
        behind_s = _BEHIND_INTERVALS * self._feed.rate.interval_s
        patience_s = min(dropping) if dropping else max([behind_s, *limits.before_decoding_s()])
        if wait_s <= patience_s:
            return None, False
        if self._skipper.has_keyframes:
            is_hopeless = self._intake.latest_key > received.serial or wait_s > _HOPELESS_S
        else:  # To begin again would cost a whole refresh.
            is_hopeless = wait_s > _JOIN_BEHIND_S
        return "budget" if dropping else "stale", is_hopeless

    def _give_up(self, received: Received, reason: str) -> None:
        if received.is_counted and reason == _JOINING:
            self._context.meter.read(self._feed.state, -1)
        elif received.is_counted:
            self._feed.skip(reason)

    def _never_came_out(self, received: Received) -> None:
        is_before_whole = (received.arrival.pts_s or 0) < self._whole_from_s and self._skipper.skipping != "corrupt"
        self._give_up(received, self._reason_before if is_before_whole else "corrupt")

    def _pass_on(self, frames: list[Decoded], decoder: Decoder, *, on_beat: bool) -> None:
        """A frame arrives with the packet that lets one thread give it, which for B-frame streams is a later one."""
        pairs = [(decoded, self._pending.pop(decoded.token or 0, None)) for decoded in frames]
        if any(received and received.arrival.packet.is_corrupt for _, received in pairs):  # found out since
            self._skipper.skipping = "corrupt"
        elif decoder.errors or (not self._references and any(decoded.damaged for decoded in frames)):
            self._skipper.skipping = "corrupt"  # Every frame up to the next keyframe would show it.
            self._watchdog.why_no_picture = UNDECODABLE
        for decoded, received in pairs:
            if received is None:
                continue
            if self._skipper.skipping == "corrupt":
                self._feed.skip("corrupt")
                continue
            arrival, arrival_s = received.arrival, max(self._arrivals_s[0], received.arrival.arrival_s)
            if self._whole_from_s == math.inf:
                self._whole_from_s = arrival.pts_s or 0
            self._failed_keyframes, self._pixels = 0, decoded.frame.height * decoded.frame.width
            self._watchdog.saw_picture()
            self._on_picture()
            self._feed.state.decoders[decoder.name] += 1
            if on_beat and self._intake.stream.has_lag:
                self._lag_s = self._lag.of(arrival_s, arrival.pts_s)
            picture, work = partial(decoder.picture, decoded), (decoded.started_s, decoded.work_s)
            self._feed.offer(
                picture,
                received.info,
                arrival.pts_s,
                arrival_s,
                self._lag_s,
                work,
                arrival.captured_s,
                received.taped_s,
            )
