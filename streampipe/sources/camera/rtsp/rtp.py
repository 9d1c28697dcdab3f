"""RTP and RTCP (RFC 3550): putting packets in order, seeing which are lost, and the camera's time of day."""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = struct.Struct(">BBHII")
_SENDER_REPORT, _GOODBYE = 200, 203
_NTP_TO_UNIX_S = 2_208_988_800
_REORDER_S, _MOST_WAITING = 0.1, 512  # how long, and behind how many others, a packet may come
_MOST_AHEAD, _MOST_BEHIND = 3000, 600  # A longer step in sequence numbers is a new start (appendix A.1).
_AGREE_S = 1.0
_LONGEST_DELAY_S = 60.0


class RtpPacket(NamedTuple):
    sequence: int
    timestamp: int
    has_marker: bool
    payload_type: int
    sender: int
    payload: bytes


def parse_rtp(data: bytes) -> RtpPacket | None:
    if len(data) < _HEADER.size:
        return None
    first, second, sequence, timestamp, sender = _HEADER.unpack_from(data)
    if first >> 6 != 2 or _SENDER_REPORT <= second <= 207:
        return None
    start = _HEADER.size + 4 * (first & 15)
    if first & 16:  # an extension
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4])
    end = len(data) - (data[-1] if first & 32 else 0)
    return RtpPacket(sequence, timestamp, second > 127, second & 127, sender, data[start : max(end, 0)])


def signed(difference: int, bits: int) -> int:
    """The difference of two counters that wrap around."""
    half = 1 << bits - 1
    return (difference + half) % (2 * half) - half


class Sequencer:
    """Gives packets in order, each with whether some were lost before it."""

    def __init__(self) -> None:
        self._expected, self._sender = 0, -1
        self._waiting: dict[int, tuple[RtpPacket, float]] = {}  # those that came early, and when

    def add(self, packet: RtpPacket, now_s: float) -> list[tuple[RtpPacket, bool]]:
        if packet.sequence == self._expected and packet.sender == self._sender and not self._waiting:
            self._expected = packet.sequence + 1 & 0xFFFF
            return [(packet, False)]
        ahead = signed(packet.sequence - self._expected, 16)
        if packet.sender != self._sender or not -_MOST_BEHIND < ahead < _MOST_AHEAD:
            before = self.due(math.inf)
            self._expected, self._sender = packet.sequence + 1 & 0xFFFF, packet.sender
            return [*before, (packet, True)]
        if ahead >= 0:  # Otherwise it is a copy, or has been given up.
            self._waiting.setdefault(packet.sequence, (packet, now_s))
        return self.due(-math.inf)  # The missing one may be among those that came with this one.

    def due(self, now_s: float) -> list[tuple[RtpPacket, bool]]:
        """Those that are next, or have waited long enough for the ones before them."""
        waiting, ready = self._waiting, []
        while waiting:
            if is_lost := self._expected not in waiting:
                _, oldest_s = next(iter(waiting.values()))
                if now_s - oldest_s < _REORDER_S and len(waiting) < _MOST_WAITING:
                    break
                self._expected = min(waiting, key=lambda sequence: sequence - self._expected & 0xFFFF)
            ready.append((waiting.pop(self._expected)[0], is_lost))
            self._expected = self._expected + 1 & 0xFFFF
        return ready


def _rtcp_parts(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(data) and data[at] >> 6 == 2:
        end = at + 4 + 4 * int.from_bytes(data[at + 2 : at + 4])
        yield data[at + 1], data[at + 4 : end]
        at = end


class SenderReports:
    """What the camera says of itself over RTCP."""

    def __init__(self, clock_rate: int) -> None:
        self.has_left = False
        self._clock_rate = clock_rate
        self._latest: tuple[int, int, float] | None = None  # the sender, an RTP timestamp, and its Unix time

    def add(self, data: bytes, now_unix_s: float) -> None:
        for kind, body in _rtcp_parts(data):
            self.has_left |= kind == _GOODBYE
            if kind == _SENDER_REPORT and len(body) >= 16:
                sender, seconds, fraction, timestamp = struct.unpack_from(">IIII", body)
                seconds = int(now_unix_s) + signed(seconds - _NTP_TO_UNIX_S - int(now_unix_s), 32)  # NTP wraps in 2036.
                unix_s = seconds + fraction / 2**32
                self._latest = (sender, timestamp, unix_s) if abs(unix_s - now_unix_s) <= _AGREE_S else None

    def captured_s(self, sender: int, timestamp: int, now_unix_s: float) -> float | None:
        """None unless the camera's clock agrees with ours, and the answer is one that could be true."""
        if self._latest is None or self._latest[0] != sender:
            return None
        unix_s = self._latest[2] + signed(timestamp - self._latest[1], 32) / self._clock_rate
        return unix_s if -_AGREE_S <= now_unix_s - unix_s <= _LONGEST_DELAY_S else None


def receiver_report(own_number: bytes) -> bytes:
    """An empty one, with the name that must go with it. It tells the camera that someone is still listening."""
    return b"\x80\xc9\x00\x01" + own_number + b"\x81\xca\x00\x05" + own_number + b"\x01\x0astreampipe\x00\x00\x00\x00"
