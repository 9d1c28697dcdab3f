"""RTSP without the parser's wait.

FFmpeg's parser knows that a frame has ended only when the next begins, a whole interval later, and it does not pass on
RTP's own end mark. So we take fragments unparsed and tell the end from their sizes: all but a slice's last are full.
That is trusted only after it has been right for a while, and never again once it was wrong. It takes the interpreter
lock for every fragment, so the parser takes over for good when the application keeps that lock busy.
"""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import av

from streampipe.decode.container import STALL_S, Demuxer, describe, new_packet
from streampipe.runtime.clock import Clock

_START_CODE = b"\x00\x00\x00\x01"
_UNIT = re.compile(b"\x00\x00\x01(.)(.?)", re.DOTALL)
_RECOVERY_POINT = b"\x00\x00\x01\x06\x06"  # H.264's mark for a keyframe that is no IDR picture
_TRUST_AFTER = 15  # frames
_NEVER_FULL = 400  # bytes: no network takes packets this small for full ones
_POLL_S = 0.25
_STARVED_S, _STARVED_TIMES = 0.004, 3  # Python passes its lock on every 5 ms when a thread will not let go.
_MOST_FRAME_BYTES = 32 << 20
_MOST_WITHOUT_KEYFRAME = 300


class FrameEnds:
    """Learns how one camera's frames end."""

    def __init__(self, codec: str) -> None:
        self.hopeless = self.has_idr = False
        self._is_hevc = codec == "hevc"
        self._full: dict[bool, int] = {}  # a full fragment's size, for a unit's first fragment and for its others
        self._usual: list[int] | None = None
        self._right = 0
        self._slices: list[int] = []  # the first byte of each slice's header, which says roughly where it starts
        self._in_slice = False
        self._last = True, 0

    def add(self, fragment: bytes) -> bool:
        """Whether this fragment surely ends its frame."""
        if begins := fragment.startswith(_START_CODE):
            for unit in _UNIT.finditer(fragment):
                kind = unit[1][0]
                self._in_slice = kind >> 1 < 32 if self._is_hevc else kind & 31 in (1, 5)
                self.has_idr |= 16 <= kind >> 1 <= 21 if self._is_hevc else kind & 31 == 5
                if self._in_slice:  # The first slice's header begins with a set bit, then differs from frame to frame.
                    self._slices.append(unit[2][0] if self._slices and unit[2] else 0)
        elif self._full.setdefault(self._last[0], self._last[1]) != self._last[1]:
            self.hopeless = True  # It splits units evenly, so sizes say nothing.
        self._last = begins, len(fragment)
        return self.may_have_ended and self._slices == self._usual and self._right >= _TRUST_AFTER and not self.hopeless

    @property
    def may_have_ended(self) -> bool:
        """Whether the last fragment ended a slice."""
        begins, size = self._last
        return self._in_slice and (size != self._full[begins] if begins in self._full else size < _NEVER_FULL)

    @property
    def has_slices(self) -> bool:
        return bool(self._slices)

    def end_frame(self, is_key: bool) -> None:
        """Learning begins at a keyframe, which has the most slices where they are cut by size."""
        if self._usual is None and is_key:
            self._usual = self._slices
        if self._usual is not None and self._slices:
            self._right += 1
            # A slice that is missing from an HEVC frame makes no error, so no guess is made about them.
            self.hopeless |= self._slices != self._usual or (self._is_hevc and len(self._slices) > 1)
        self._slices, self._in_slice, self.has_idr = [], False, False


class Reassembly:
    def __init__(self, video: Demuxer, clock: Clock, check_stop: Callable[[], None]) -> None:
        self._video, self._clock, self._check_stop = video, clock, check_stop
        self._ends = FrameEnds(video.codec)
        self._held = bytearray()
        self._stamp: int | None = None
        self._sent: Any = None  # the last frame, if it was sent on a guess
        self._starved = self._since_key = 0
        self._polling = False
        self._reader: Iterator[Any] | None = None

    def packets(self) -> Iterator[Any]:
        while not self._ends.hopeless and self._starved < _STARVED_TIMES and self._since_key < _MOST_WITHOUT_KEYFRAME:
            if self._video.codec not in ("h264", "hevc") or len(self._held) > _MOST_FRAME_BYTES:
                break
            if (fragment := self._next_fragment()) is None:
                return  # What is held may be half a frame.
            if fragment.pts != self._stamp:
                self._sent = None
                if self._ends.has_slices:
                    yield self._frame()
            self._stamp, data = fragment.pts, bytes(fragment)
            self._held += data
            is_end = self._ends.add(data)
            if self._sent and (self._ends.has_slices or self._ends.hopeless):  # The guess was wrong.
                self._sent.is_corrupt = self._ends.hopeless = True
            elif is_end:
                self._sent = self._frame()
                yield self._sent
        yield from self._parsed()

    def _frame(self) -> Any:
        packet = _packet(self._held, self._stamp)
        packet.is_keyframe = self._video.codec == "h264" and _RECOVERY_POINT in self._held[:2048]
        is_key = self._ends.has_idr or packet.is_keyframe
        self._ends.end_frame(is_key)
        self._held, self._since_key = bytearray(), 0 if is_key else self._since_key + 1
        return packet

    def _next_fragment(self) -> Any | None:
        """Between frames it looks up now and then to see whether to stop. Within one, that would lose bytes."""
        began_s = self._clock.now()
        while True:
            polling = self._sent is not None or not self._held or self._ends.may_have_ended
            if self._reader is None or polling != self._polling:
                self._polling, self._video.read_limit.seconds = polling, _POLL_S if polling else None
                self._reader = None  # An old reader resets the limit as it goes.
                self._reader = self._video.container.demux(self._video.stream)
            try:
                fragment = next(self._reader, None)
                break
            except av.error.FFmpegError as error:
                self._reader = None
                if not isinstance(error, av.error.ExitError) or self._clock.now() - began_s > STALL_S:
                    self._video.read_error = describe(error)
                    return None
            self._check_stop()
        if (asked_s := self._clock.now()) - began_s > _STARVED_S:
            # Any quick call that lets go of the interpreter lock shows how long getting it back takes.
            os.access(os.curdir, os.F_OK)
            self._starved = self._starved + 1 if self._clock.now() - asked_s > _STARVED_S else max(self._starved - 1, 0)
        return fragment if fragment is not None and fragment.size else None

    def _parsed(self) -> Iterator[Any]:
        """The parser's first packet is the rest of the frame that is held, and may have the next one with it."""
        video, self._reader = self._video, None
        video.use_parser()
        if self._held and (rest := video.read()) is not None:
            parser = av.CodecContext.create(video.codec, "r")
            for number, part in enumerate(parser.parse(bytes(self._held) + bytes(rest)) + parser.parse(None)):
                packet = _packet(bytes(part), None if number else self._stamp)
                packet.is_corrupt = self._sent is not None and self._sent.is_corrupt and not number
                yield packet
        yield from iter(video.read, None)


def _packet(data: bytes | bytearray, stamp: int | None) -> Any:
    packet = new_packet(data)
    packet.pts = stamp
    return packet
