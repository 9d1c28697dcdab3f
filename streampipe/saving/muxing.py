"""What videos and event clips share: a container that is written in fragments."""

from fractions import Fraction

TICK = Fraction(1, 90000)
# Each fragment is written out whole and needs no index at the end, so a killed process leaves a file that plays.
FRAGMENT_FLAGS = "empty_moov+default_base_moof"
FRAGMENTED = {"movflags": FRAGMENT_FLAGS, "frag_duration": "500000", "flush_packets": "1"}


class Muxed(list[bytes]):
    """Where FFmpeg writes. It must not meet a full disk itself: after one failed write, the next crashes it."""

    def write(self, data: bytes) -> int:
        self.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        data, self[:] = b"".join(self), []
        return data
