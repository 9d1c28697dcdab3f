"""A source's latest packets, kept so that a clip can begin in the past."""

import bisect
import io
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from PIL import Image

from streampipe.decode.bitstream import PacketInfo
from streampipe.decode.container import CodecTemplate
from streampipe.runtime.locks import new_lock

MOST_BYTES = 256 << 20
SLACK_S = 20.0  # kept beyond ``pre_roll``, as the caller's frame is older than the newest packet
_OVERHEAD_BYTES = 512
_MOST_ANCHORS = 4096


@dataclass(eq=False)
class Take:
    """Packets that can share a file, as long as their size stays: one connection's, or one recording's."""

    codec: str
    template: Callable[[bytes], CodecTemplate]  # from a keyframe with its preamble
    has_pts: bool = True  # Otherwise the packets' times rise in decoding order.


class Headers(NamedTuple):
    """What a decoder needs to begin at a keyframe. While they stay the same, so does the picture's size."""

    preamble: bytes
    extradata: bytes | None  # if the container has replaced its first
    jpeg_size: tuple[int, int] | None


class Taped(NamedTuple):
    serial: int
    packet: Any  # Its own timestamps are the decoder's to change.
    at_s: float  # when it is shown, in the tape's time
    take: Take
    info: PacketInfo
    headers: Headers | None  # for a keyframe
    after_loss: bool


def _jpeg_size(packet: Any) -> tuple[int, int] | None:
    try:
        return Image.open(io.BytesIO(packet), formats=["JPEG"]).size
    except (OSError, Image.DecompressionBombError):
        return None


class Tape:
    """One thread adds to it, and another reads. Its time is that of the source's frames, but for any ``anchor``."""

    def __init__(self, keep_s: float) -> None:
        self.codec: str | None = None
        self.newest_s = -math.inf
        self.has_ended = False
        self._keep_s, self._lock = keep_s, new_lock()
        self._packets: deque[Taped] = deque()
        self._keys: deque[Taped] = deque()
        self._bytes, self._serials = 0, itertools.count()
        self._extradata: tuple[Take, bytes] | None = None
        self._anchors: list[tuple[float, float]] = []  # from a frame's time on, what is added to it

    def add(self, packet: Any, at_s: float, take: Take, info: PacketInfo, preamble: bytes, after_loss: bool) -> None:
        headers = self._headers(packet, take, preamble) if info.key else None
        with self._lock:
            self._packets.append(taped := Taped(next(self._serials), packet, at_s, take, info, headers, after_loss))
            if headers:
                self._keys.append(taped)
            self._bytes += packet.size + _OVERHEAD_BYTES
            self.codec, self.newest_s = take.codec, max(self.newest_s, at_s)
            while self._bytes > MOST_BYTES or self._is_too_old(self._packets[0]):
                self._bytes -= (oldest := self._packets.popleft()).packet.size + _OVERHEAD_BYTES
                if oldest.headers:
                    self._keys.popleft()

    def _headers(self, packet: Any, take: Take, preamble: bytes) -> Headers:
        if packet.has_sidedata("new_extradata"):
            self._extradata = take, bytes(packet.get_sidedata("new_extradata"))
        extradata = self._extradata[1] if self._extradata and self._extradata[0] is take else None
        return Headers(preamble, extradata, _jpeg_size(packet) if take.codec == "mjpeg" else None)

    def _is_too_old(self, oldest: Taped) -> bool:
        """A keyframe goes once the next one is old enough to begin a clip. The rest of its GOP follows by age."""
        horizon_s = self.newest_s - self._keep_s
        if oldest.headers:
            return len(self._keys) > 1 and self._keys[1].at_s < horizon_s
        return oldest.at_s < horizon_s

    def start_for(self, start_s: float) -> int | None:
        """The serial number of the keyframe before this time, or else of the first one after. None if there is none."""
        with self._lock:
            if not (keys := list(self._keys)):
                return None
            at = max((i for i, key in enumerate(keys) if key.at_s <= start_s + 1e-6), default=0)
            if at + 1 < len(keys) and keys[at + 1].take is not keys[at].take:
                last_of_take = self._packets[keys[at + 1].serial - 1 - self._packets[0].serial]
                at += last_of_take.at_s < start_s  # That time lies in an outage.
            return keys[max(at - keys[at].info.gradual, 0)].serial  # A refresh must have gone round by then.

    def since(self, serial: int) -> list[Taped]:
        """This packet and the later ones, as far as they are held."""
        with self._lock:
            return list(itertools.takewhile(lambda taped: taped.serial >= serial, reversed(self._packets)))[::-1]

    def anchor(self, time_s: float, at_s: float) -> None:
        """The frame with this ``time_s`` is shown at ``at_s`` on the tape."""
        if not self._anchors or abs(time_s + self._anchors[-1][1] - at_s) > 1e-6:
            self._anchors = [*self._anchors[-_MOST_ANCHORS:], (time_s, at_s - time_s)]

    def time_of(self, time_s: float) -> float:
        if not (anchors := self._anchors):
            return time_s
        if time_s >= anchors[-1][0]:
            return time_s + anchors[-1][1]
        return time_s + anchors[max(bisect.bisect(anchors, (time_s, math.inf)) - 1, 0)][1]

    def now_s(self, clock_s: float) -> float:
        """How far a live source has come, whether or not it sends anything."""
        return -math.inf

    def close(self) -> None:
        with self._lock:
            self._packets.clear()
            self._keys.clear()
            self._bytes = 0
