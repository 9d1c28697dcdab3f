"""MPEG-TS recordings that were joined end to end, and whose video streams have different numbers (PIDs)."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import av

_PACKET_BYTES, _PAYLOAD_BYTES = 188, 184
_LEAST_JOINED_BYTES = 5 * _PACKET_BYTES  # more than the tables and padding that lie between two frames
_LOOK_BYTES = 16 << 20
_LATE_BYTES = 64 << 10  # A stream's last packet comes out after later ones of other streams.
_LONGEST_STEP = 18_000  # 0.2 s, in the 90 kHz of a transport stream
_UNIT_START = re.compile(rb"\x47[\x40-\x5f].[\x10-\x1f\x30-\x3f]", re.DOTALL)  # a TS header, ISO 13818-1 2.4.3.2
_VIDEO_PES = re.compile(rb"\0\0\x01[\xe0-\xef]")
_LONE_FRAMES = 25  # in a row. Streams that run side by side take turns more often.


def from_byte(position: int) -> dict[str, str]:
    """FFmpeg's options for opening a transport stream there."""
    return {"skip_initial_bytes": str(position), "skip_estimate_duration_from_pts": "1"}


def unmarked_at_joins(packets: Iterator[Any], ends_at_join: Callable[[], bool]) -> Iterator[Any]:
    """A join breaks the count of TS packets, so FFmpeg marks one of the two frames before it as corrupt. It is not."""
    held: list[Any] = []
    for packet in packets:
        if held and None not in (packet.dts, held[-1].dts) and packet.dts <= held[-1].dts:
            _unmark(held)
        held.append(packet)
        while held and (len(held) > 2 or not held[0].is_corrupt):
            yield held.pop(0)
    if ends_at_join():
        _unmark(held)
    yield from held


def _unmark(packets: list[Any]) -> None:
    for packet in packets:
        packet.is_corrupt = False


class JoinFinder:
    """Watches one stream's packets. Where it pauses or ends, looks for another that did not run beside it."""

    def __init__(self, reopen: Callable[[dict[str, str]], Any], stream_id: int) -> None:
        self._reopen, self._stream_id = reopen, stream_id
        self._first = self._last = -1  # the positions of the first packet and the latest
        self._last_size, self._last_dts, self._last_pts = 0, 0, None

    def before(self, packet: Any) -> tuple[int, int] | None:
        """Where another stream takes over before this packet, and its PID; None if none does."""
        if (position := packet.pos) is None or (dts := packet.pts if packet.dts is None else packet.dts) is None:
            return None
        goes_on = 0 < dts - self._last_dts <= _LONGEST_STEP and (packet.pts is None or packet.pts != self._last_pts)
        joined = None if goes_on else self.up_to(position)
        self._first = position if self._first < 0 else self._first
        self._last, self._last_size, self._last_dts, self._last_pts = position, packet.size, dts, packet.pts
        return joined

    def up_to(self, stop: float) -> tuple[int, int] | None:
        """The same, between the latest packet and a later position, such as the file's end."""
        if self._last < 0 or stop - self._last < _PACKET_BYTES / _PAYLOAD_BYTES * self._last_size + _LEAST_JOINED_BYTES:
            return None
        later = self._video_ids(self._last, min(stop, self._last + _LOOK_BYTES))
        other = next((number for number in later if number != self._stream_id), None)
        if other is None or other in self._video_ids(max(self._first, self._last - _LOOK_BYTES), self._last):
            return None
        return self._last, other

    def _video_ids(self, start: int, stop: float) -> Iterator[int]:
        options = from_byte(start) | {"fflags": "+noparse+nofillin"}  # A parser would hold a frame back.
        with contextlib.suppress(av.error.FFmpegError, IndexError), self._reopen(options) as part:
            for packet in part.demux(part.streams.video) if part.streams.video else ():
                if (packet.pos or 0) >= stop + _LATE_BYTES:
                    return
                if packet.size and (packet.pos or 0) < stop:
                    yield packet.stream.id


class WatchedPipe:
    """A pipe cannot be opened again, so a join in it can only be noticed, from the packets that go by."""

    def __init__(self, pipe: Any) -> None:
        self.is_watching = True
        self.name = getattr(pipe, "name", "")  # FFmpeg takes its suffix as a hint.
        self._pipe, self._rest = pipe, b""
        self._frames: Counter[int] = Counter()  # by PID
        self._first_runs: Counter[int] = Counter()  # a PID's frames before any other's came between them
        self._latest = -1

    def read(self, size: int) -> bytes:
        data: bytes = self._pipe.read(size)
        if self.is_watching:
            seen = self._rest + data
            stop = max(len(seen) - _PACKET_BYTES + 1, 0)
            for header in _UNIT_START.finditer(seen):
                if header.start() < stop:
                    self._note(seen[header.start() : header.start() + _PACKET_BYTES])
            self._rest = seen[stop:]
        return data

    def _note(self, packet: bytes) -> None:
        payload = 5 + packet[4] if packet[3] & 0x20 else 4  # after the adaptation field
        if _VIDEO_PES.match(packet, payload):
            pid = int.from_bytes(packet[1:3]) & 0x1FFF
            if not self._frames[pid] or (pid == self._latest and self._first_runs[pid] == self._frames[pid]):
                self._first_runs[pid] += 1
            self._frames[pid] += 1
            self._latest = pid

    def frames_joined_to(self, stream_id: int) -> int:
        """Those of other video streams that did not run beside this one."""
        return sum(
            frames
            for pid, frames in self._frames.items()
            if pid != stream_id and frames > 1 and self._first_runs[pid] >= min(frames, _LONE_FRAMES)
        )
