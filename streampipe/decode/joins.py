"""MPEG-TS recordings that were joined end to end, and whose video streams have different numbers (PIDs)."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import av

_LEAST_JOINED_BYTES = 5 * 188  # more than the tables and padding that lie between two frames
_LOOK_BYTES = 16 << 20
_LONGEST_STEP = 18_000  # 0.2 s, in the 90 kHz of a transport stream


def from_byte(position: int) -> dict[str, str]:
    """FFmpeg's options for opening a transport stream there."""
    return {"skip_initial_bytes": str(position), "skip_estimate_duration_from_pts": "1"}


class JoinFinder:
    """Watches one stream's packets. Where it pauses or ends, looks for another that did not run beside it."""

    def __init__(self, reopen: Callable[[dict[str, str]], Any], stream_id: int) -> None:
        self._reopen, self._stream_id = reopen, stream_id
        self._first = self._last = -1  # the positions of the first packet and the latest
        self._last_size, self._last_dts = 0, 0

    def before(self, packet: Any) -> tuple[int, int] | None:
        """Where another stream takes over before this packet, and its PID; None if none does."""
        if (position := packet.pos) is None or (dts := packet.pts if packet.dts is None else packet.dts) is None:
            return None
        joined = None if 0 < dts - self._last_dts <= _LONGEST_STEP else self.up_to(position)
        self._first = position if self._first < 0 else self._first
        self._last, self._last_size, self._last_dts = position, packet.size, dts
        return joined

    def up_to(self, stop: float) -> tuple[int, int] | None:
        """The same, between the latest packet and a later position, such as the file's end."""
        if self._last < 0 or stop - self._last < 188 / 184 * self._last_size + _LEAST_JOINED_BYTES:
            return None
        later = self._video_ids(self._last, min(stop, self._last + _LOOK_BYTES))
        other = next((number for number in later if number != self._stream_id), None)
        if other is None or other in self._video_ids(max(self._first, self._last - _LOOK_BYTES), self._last):
            return None
        return self._last, other

    def _video_ids(self, start: int, stop: float) -> Iterator[int]:
        with contextlib.suppress(av.error.FFmpegError, IndexError), self._reopen(from_byte(start)) as part:
            for packet in part.demux(part.streams.video) if part.streams.video else ():
                if packet.size and (packet.pos or 0) >= stop:
                    return
                if packet.size:
                    yield packet.stream.id
