"""The plain way: one decoder is fed every packet, and each frame is numbered as it comes out."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.sources.file.gops import Gop, GopPacket
from streampipe.sources.file.numbering import Choice
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import SAFE_CODECS, Doubt, has_hole

_MOST_HELD = 256  # packets that a decoder could still give a frame for


class PlainFrame(NamedTuple):
    index: int  # type: ignore[assignment]
    time_s: float
    choice: Choice
    decoded: Decoded
    decoder: Decoder
    is_damaged: bool  # There was an error in its GOP.


class Loss(NamedTuple):
    """Frames that should have come, or an error that cost none."""

    first: int
    frames: int
    is_asked_for: bool


@dataclass(slots=True, eq=False)
class _Fed:
    coded: GopPacket
    gop: Gop
    gop_number: int
    pts: int | None
    # A recording may begin where decoding cannot. What gives no frame there is not counted, as no player shows it.
    is_forgiven: bool


class _BestEffort:
    """A frame's timestamp as FFmpeg chooses it: its PTS, unless those have gone backwards more often than the DTSs."""

    def __init__(self) -> None:
        self._faults, self._last = [0, 0], list[int | None]([None, None])

    def choose(self, pts: int | None, dts: int | None) -> int | None:
        for which, (own, other) in enumerate([(pts, dts), (dts, pts)]):
            if own is not None and (last := self._last[which]) is not None:
                self._faults[which] += own <= last
            self._last[which] = own if own is not None else other if other is not None else self._last[which]
        return pts if pts is not None and (dts is None or self._faults[0] <= self._faults[1]) else dts


class PlainDecoding:
    """Gives every frame that the decoder makes, and works out what was lost.

    Where each packet is one frame, a packet that gives none is a lost frame and takes an index, so that indices agree
    with the planner's. In other codecs a packet may only say "show the last frame again", so only errors are losses.
    """

    def __init__(self, planner: Planner, make_decoder: Callable[[CodecTemplate], Decoder]) -> None:
        self.is_ours = True  # whether the latest frame is in this process's share
        self._video, self._gops, self._counter = planner.video, planner.gops, planner.counter
        self._make_decoder = make_decoder
        self._fed: dict[int, _Fed] = {}  # by the number that stands in for the packet's pts
        self._owed: deque[_Fed] = deque()  # packets that should give a frame, in display order
        self._best_effort = _BestEffort()
        self._damaged_gop = -1
        self._errors = 0  # since the last frame
        self._is_joining = False  # No frame has come yet from a GOP with a keyframe.

    def __iter__(self) -> Iterator[PlainFrame | Loss]:
        decoder, serial = None, 0
        for number, gop in enumerate(self._gops):
            if decoder is None or decoder.template is not gop.template:
                if decoder:
                    yield from self._drain(decoder, self._fed[serial])
                    self._counter.timeline.restart()
                self._is_joining = gop.entry is EntryPoint.NONE
                decoder, self._best_effort = self._make_decoder(gop.template), _BestEffort()
            fed = {
                coded: _Fed(
                    coded, gop, number, coded.packet.pts, self._is_joining or (decoder.fresh and coded.info.leading)
                )
                for coded in gop.packets
            }
            if gop.template.codec in SAFE_CODECS:
                self._owed += [fed[coded] for coded in gop.shown]
            for coded in gop.packets:
                serial += 1
                self._fed[serial], coded.packet.pts = fed[coded], serial
                self._fed.pop(serial - _MOST_HELD, None)
                if decoder.hides_damage and (gop.suspect or gop.after_loss or has_hole(coded.packet)):
                    raise Doubt("packets may be damaged")
                frames = decoder.feed(coded.packet, b"" if gop.opens_file else gop.preamble)
                yield from self._pass_on(frames, decoder, fed[coded])
                if self._counter.is_over:
                    return
        if decoder:
            yield from self._drain(decoder, self._fed[serial])

    def _drain(self, decoder: Decoder, latest: _Fed) -> Iterator[PlainFrame | Loss]:
        yield from self._pass_on(decoder.drain(), decoder, latest)
        lost = sum(not fed.is_forgiven for fed in self._owed)
        self._owed.clear()
        if lost or self._errors:
            yield self._lose(lost if decoder.template.codec in SAFE_CODECS else self._errors, None)

    def _pass_on(self, frames: list[Decoded], decoder: Decoder, latest: _Fed) -> Iterator[PlainFrame | Loss]:
        errors, decoder.errors = decoder.errors, 0
        if (
            errors
            and latest.coded.info.picture
            and not (self._is_joining or (latest.coded.info.leading and latest.is_forgiven))
        ):
            self._errors, self._damaged_gop = self._errors + errors, latest.gop_number
        for decoded in frames:
            known = self._fed.get(decoded.token or 0)
            fed = known or latest
            self._is_joining &= not fed.gop.packets[0].info.key
            if known and known.coded.packet.is_discard:  # An edit list hides it.
                continue
            stamp = self._best_effort.choose(known.pts if known else None, decoded.frame.dts)
            pts_s, self.is_ours = self._video.pts_s(stamp), fed.coded.is_ours
            if decoded.damaged and not self._is_joining:
                self._damaged_gop = max(self._damaged_gop, fed.gop_number)
            if (lost := self._lost_before(fed, pts_s)) or self._errors:
                yield self._lose(lost, pts_s)
            index, time_s, choice = self._counter.count(pts_s)
            is_damaged = fed.gop_number == self._damaged_gop
            yield PlainFrame(index, time_s, choice if self.is_ours else Choice.OUTSIDE, decoded, decoder, is_damaged)

    def _lost_before(self, fed: _Fed, pts_s: float | None) -> int:
        """By the packets that gave no frame, or by a gap in the timestamps where the container lost packets."""
        gop, owed, lost = fed.gop, self._owed, 0
        is_troubled = gop.suspect or fed.gop_number <= self._damaged_gop
        if gop.template.codec not in SAFE_CODECS:
            lost = self._errors
        elif fed in owed:  # Without a sign of trouble, a frame that is late may still come before its GOP ends.
            while owed[0] is not fed and (owed[0].gop is not gop or (gop.exact and is_troubled)):
                lost += not owed.popleft().is_forgiven
            owed.remove(fed)
        step_s = self._counter.timeline.step_to(pts_s)
        if step_s and (gop.suspect or (gop.after_loss and gop.shown and fed.coded is gop.shown[0])):
            return max(lost, round(step_s / self._counter.rate.interval_s) - 1)
        return lost + (fed.coded.info.missing if pts_s is None and not fed.is_forgiven else 0)

    def _lose(self, frames: int, next_pts_s: float | None) -> Loss:
        counter, self._errors = self._counter, 0
        loss = Loss(counter.index, frames, self.is_ours and counter.has_begun and not counter.is_over)
        counter.index += frames
        for _ in range(frames if next_pts_s is None else 0):
            counter.timeline.place(None)
        return loss
