"""Which pictures an HEVC picture refers to, read from its reference picture set (ITU-T H.265, 7.3.7 and 8.3.2)."""

import re
from typing import NamedTuple

from streampipe.decode.bits import Bits

_UNIT = re.compile(b"\x00\x00\x01(?=..)", re.DOTALL)
_HEADER_BYTES = 2048
_MOST_LISTED = 64  # of sets, and of the pictures in one


class _Sequence(NamedTuple):
    poc_bits: int
    plane_bits: int
    sets: list[list[int]]  # each is its pictures' distances in POC
    long_term: list[int] | None  # the POCs that a slice may name by number; None if there are no long-term pictures


def _count(bits: Bits) -> int:
    if (count := bits.golomb()) > _MOST_LISTED:
        raise ValueError("too many")
    return count


def _short_term_set(bits: Bits, earlier: list[list[int]], *, is_in_slice: bool) -> list[int]:
    if earlier and bits.read(1):  # It is predicted from another set.
        other = earlier[-1 - (bits.golomb() if is_in_slice else 0)]
        shift = (1 - 2 * bits.read(1)) * (bits.golomb() + 1)
        distances = [distance + shift for distance in [*other, 0] if bits.read(1) or bits.read(1)]
    else:
        distances = []
        for count, sign in (_count(bits), -1), (_count(bits), 1):
            distance = 0
            for _ in range(count):
                distances.append(distance := distance + sign * (bits.golomb() + 1))
                bits.read(1)
    return sorted(filter(None, distances), key=lambda distance: (distance > 0, abs(distance)))


def _skip_profile(bits: Bits, sub_layers: int) -> None:
    bits.read(96)
    present = [bits.read(2) for _ in range(8 if sub_layers else 0)][:sub_layers]
    bits.read(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in present))


def _skip_scaling_lists(bits: Bits) -> None:
    for matrices, numbers in (6, 16), (6, 64), (6, 65), (2, 65):
        for _ in range(matrices):
            for _ in range(numbers if bits.read(1) else 1):
                bits.golomb()


def _read_sequence(bits: Bits) -> tuple[int, _Sequence]:
    """7.3.2.2, as far as the long-term pictures."""
    sub_layers = bits.read(8) >> 1 & 7
    _skip_profile(bits, sub_layers)
    number = bits.golomb()
    plane_bits = 2 * bits.read(1) if bits.golomb() == 3 else 0
    bits.skip_golombs(2)  # the size
    bits.skip_golombs(4 * bits.read(1) + 2)  # cropping and bit depths
    poc_bits = _count(bits) + 4
    bits.skip_golombs(3 * (1 + sub_layers * bits.read(1)) + 6)  # buffering and block sizes
    if bits.read(1) and bits.read(1):
        _skip_scaling_lists(bits)
    if bits.read(3) & 1:  # PCM
        bits.read(8), bits.golomb(), bits.golomb(), bits.read(1)
    sets: list[list[int]] = []
    for _ in range(_count(bits)):
        sets.append(_short_term_set(bits, sets, is_in_slice=False))
    long_term = [bits.read(poc_bits + 1) >> 1 for _ in range(_count(bits))] if bits.read(1) else None
    return number, _Sequence(poc_bits, plane_bits, sets, long_term)


def _chosen(bits: Bits, count: int) -> int:
    return bits.read((count - 1).bit_length())


class References:
    """Follows a stream with start codes. Pictures are known by the low bits of their POC."""

    def __init__(self) -> None:
        self._sequences: dict[int, _Sequence] = {}
        self._picture_sets: dict[int, tuple[int, int, int]] = {}  # the SPS's number, and two counts of optional bits
        self._kept: set[int] = set()

    def are_all_known(self, packet: bytes) -> bool:
        """Whether this packet's picture, and those after it, can refer only to pictures that were given here."""
        try:
            for start in _UNIT.finditer(packet):
                kind, bits = packet[start.end()] >> 1, Bits(packet[start.end() + 2 : start.end() + _HEADER_BYTES])
                if kind == 33:
                    number, sequence = _read_sequence(bits)
                    self._sequences[number % 16] = sequence
                elif kind == 34:
                    number, of_sequence, flags = bits.golomb(), bits.golomb(), bits.read(5)
                    self._picture_sets[number % 64] = of_sequence, flags >> 3 & 1, flags & 7
                elif kind < 32:
                    own, needed = self._read_slice(bits, kind)
                    are_known, self._kept = needed <= self._kept, needed & self._kept | {own}
                    return are_known
        except (ValueError, LookupError):
            pass
        return False

    def _read_slice(self, bits: Bits, kind: int) -> tuple[int, set[int]]:
        """7.3.6.1: its own POC, and those of its reference picture set."""
        if not bits.read(1):
            raise ValueError("not a picture's first slice")
        if kind in (19, 20):
            return 0, set()
        bits.read(16 <= kind <= 23)
        of_sequence, output_bits, extra_bits = self._picture_sets[bits.golomb()]
        poc_bits, plane_bits, sets, long_term = self._sequences[of_sequence]
        bits.read(extra_bits), bits.golomb(), bits.read(output_bits + plane_bits)
        own = bits.read(poc_bits)
        distances = sets[_chosen(bits, len(sets))] if bits.read(1) else _short_term_set(bits, sets, is_in_slice=True)
        needed = {(own + distance) % (1 << poc_bits) for distance in distances}
        if long_term is not None:
            listed = _count(bits) if long_term else 0
            for at in range(listed + _count(bits)):
                needed.add(long_term[_chosen(bits, len(long_term))] if at < listed else bits.read(poc_bits + 1) >> 1)
                bits.skip_golombs(bits.read(1))
        return own, needed
