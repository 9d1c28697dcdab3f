"""From RTP payloads to whole coded frames, for H.264 (RFC 6184) and HEVC (RFC 7798)."""

import errno
import re
from dataclasses import dataclass, field

from streampipe.sources.camera.rtsp.rtp import RtpPacket

_MOST_FRAME_BYTES = 32 << 20
_OVERHEAD_BYTES = 64  # of each piece, so that tiny ones count too
_FRAMES_TO_TRUST = 30  # in a stream that has sent no keyframe
_ANY_START_CODE = re.compile(b"\x00{2,3}\x01")


@dataclass(frozen=True)
class _Syntax:
    """A codec's NAL unit types."""

    header_bytes: int
    slices: range
    keys: range
    sps: int
    ignored: tuple[int, ...]  # delimiters, filler, and what follows a picture's slices
    aggregate: int
    fragment: int

    def kind(self, unit: bytes) -> int:
        return unit[0] & 31 if self.header_bytes == 1 else unit[0] >> 1 & 63


_SYNTAX = {
    "h264": _Syntax(1, range(1, 6), range(5, 6), 7, (0, 9, 12, 30, 31), 24, 28),
    "hevc": _Syntax(2, range(32), range(16, 24), 33, (35, 38, 40, *range(51, 64)), 48, 49),
}


class OtherPacketization(OSError):
    """The camera sends units in a way that its description did not mention."""


@dataclass(slots=True)
class CodedFrame:
    timestamp: int
    after_loss: bool
    is_damaged: bool
    units: list[bytes] = field(default_factory=list)
    is_key: bool = False
    continues_last: bool = False  # It is the rest of the frame before, which the marker bit had ended too soon.


def _has_recovery_point(sei: bytes) -> bool:
    """ITU-T H.264, 7.3.2.3: the mark of a keyframe that is no IDR picture."""
    data, at = sei.replace(b"\x00\x00\x03", b"\x00\x00"), 1
    while at + 2 < len(data):
        numbers = []
        for _ in "type", "size":
            start = at
            while data[at : at + 1] == b"\xff":
                at += 1
            at += 1
            numbers.append(sum(data[start:at]))
        if numbers[0] == 6:
            return True
        at += numbers[1]
    return False


class FrameAssembler:
    """A frame ends at its marker bit, once the camera has shown that it sets that rightly.

    Until then, and for a camera that marks every slice or none, it ends where the next begins.
    """

    def __init__(self, codec: str) -> None:
        self.has_own_sps = False  # The stream brings its parameter sets itself.
        self._syntax, self._is_h264 = _SYNTAX[codec], codec == "h264"
        self._frame: CodedFrame | None = None
        self._headers: list[bytes] = []  # units that wait for the slice that they come before
        self._fragments: list[bytes] = []  # of the unit that is coming
        self._timestamp = self._bytes = self._well_marked = 0
        self._is_marked = self._after_loss = False
        self._trusts_marker: bool | None = None
        self._marked_timestamp: int | None = None  # of the last frame that a marker bit ended
        self._done: list[CodedFrame] = []

    def add(self, packet: RtpPacket, after_loss: bool) -> list[CodedFrame]:
        if after_loss or (self._fragments and packet.timestamp != self._timestamp):
            self._lose()
        self._timestamp, payload = packet.timestamp, packet.payload
        self._bytes += len(payload) + _OVERHEAD_BYTES
        if self._bytes > _MOST_FRAME_BYTES:
            raise OSError(errno.EFBIG, f"it sent a frame of over {_MOST_FRAME_BYTES >> 20} MB")
        if len(payload) >= self._syntax.header_bytes:
            self._unpack(payload)
        if packet.has_marker and self._frame and not self._fragments:
            self._is_marked = True
            if self._trusts_marker:
                self._finish()
        done, self._done = self._done, []
        return done

    def on_silence(self) -> list[CodedFrame]:
        """Nothing has followed a marker bit for a while, so it is believed this once."""
        if self._is_marked and self._trusts_marker is None:
            self._finish()
        done, self._done = self._done, []
        return done

    def on_end(self) -> list[CodedFrame]:
        done = self.on_silence()
        self._lose()
        self._finish()
        return done + self._done

    def _lose(self) -> None:
        """The frame that is coming may lack its end, and the next one its beginning."""
        if self._fragments:
            self._add_unit(b"".join(self._fragments))
        if self._frame and not (self._is_marked and self._trusts_marker):
            self._frame.is_damaged = True
        self._fragments, self._headers, self._after_loss = [], [], True

    def _unpack(self, payload: bytes) -> None:
        syntax = self._syntax
        kind, size = syntax.kind(payload), syntax.header_bytes
        if kind == syntax.fragment:
            return self._add_fragment(payload) if len(payload) > size else self._lose()
        if self._fragments:
            self._lose()
        if kind == syntax.aggregate:
            at = size
            while length := int.from_bytes(payload[at : at + 2]):
                if (at := at + 2 + length) > len(payload):
                    return self._lose()
                self._add_units(payload[at - length : at])
        elif kind in ((25, 26, 27, 29) if self._is_h264 else (50,)):
            raise OtherPacketization(errno.EIO, "it packs its video in an unusual way")
        else:
            self._add_units(payload)

    def _add_fragment(self, payload: bytes) -> None:
        size = self._syntax.header_bytes
        flags = payload[size]
        if flags & 128 or not self._fragments:
            if self._fragments:
                self._lose()
            first = payload[0] & 0xE0 | flags & 31 if self._is_h264 else payload[0] & 0x81 | (flags & 63) << 1
            self._fragments = [bytes([first]) + payload[1:size]]
            if not flags & 128:  # Its beginning is lost. It stands for a slice that is not its picture's first.
                self._fragments.append(b"\x01")
                return self._lose()
        self._fragments.append(payload[size + 1 :])
        if flags & 64:
            unit, self._fragments = b"".join(self._fragments), []
            self._add_units(unit)

    def _add_units(self, data: bytes) -> None:
        """Some cameras send parameter sets and their keyframe as one unit, with start codes inside."""
        is_one = self._syntax.kind(data) in self._syntax.slices and data[0]
        for unit in [data] if is_one or data[:2] == b"\x00\x01" else _ANY_START_CODE.split(data):
            if len(unit) >= self._syntax.header_bytes:
                self._add_unit(unit)

    def _add_unit(self, unit: bytes) -> None:
        syntax = self._syntax
        if (kind := syntax.kind(unit)) not in syntax.slices:
            self._headers += [] if kind in syntax.ignored else [unit]
            return
        is_first = unit[syntax.header_bytes : syntax.header_bytes + 1] >= b"\x80"
        if is_first or (self._frame and self._frame.timestamp != self._timestamp):
            self._finish()
            self._note_right_marker()
        elif self._is_marked or self._timestamp == self._marked_timestamp:
            self._trusts_marker = self._trusts_marker if self._after_loss else False
        frame = self._frame = self._frame or self._new_frame(kind in syntax.keys, is_first)
        frame.is_damaged |= bool(unit[0] & 128)  # The sender says so.
        frame.units += [*self._headers, unit]
        self._headers, self._is_marked, self._after_loss = [], False, False

    def _new_frame(self, is_key: bool, has_first_slice: bool) -> CodedFrame:
        kinds = [self._syntax.kind(unit) for unit in self._headers]
        if self._is_h264 and 6 in kinds:
            is_key |= any(_has_recovery_point(unit) for unit in self._headers if unit[0] & 31 == 6)
        # Its parameter sets may have been lost, and may have been new.
        lacks_sets = is_key and self._after_loss and self.has_own_sps and self._syntax.sps not in kinds
        self.has_own_sps |= self._syntax.sps in kinds
        frame = CodedFrame(self._timestamp, self._after_loss, lacks_sets or not has_first_slice, is_key=is_key)
        frame.continues_last = not has_first_slice and self._timestamp == self._marked_timestamp
        self._marked_timestamp = None
        return frame

    def _finish(self) -> None:
        if frame := self._frame:
            self._done.append(frame)
            if self._is_marked and not frame.is_damaged:
                self._marked_timestamp = frame.timestamp
                self._well_marked += _FRAMES_TO_TRUST if frame.is_key else 1  # A keyframe has the most slices.
            self._frame, self._bytes, self._is_marked = None, 0, False

    def _note_right_marker(self) -> None:
        if self._trusts_marker is None and self._well_marked >= _FRAMES_TO_TRUST:
            self._trusts_marker = True
