"""What a packet is, read from its headers without decoding it.

A container's keyframe flag does not say that decoding can begin there: open GOPs, HEVC's CRA pictures
and intra refresh all carry it. The bitstream does.
"""

import re
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

from streampipe.decode.bits import Bits

_START_CODE = re.compile(b"\x00\x00\x01")
_HEADER_BYTES = 24  # of a slice: enough for every field that is read here
_MOST_PARAMETER_SETS = 64


class EntryPoint(Enum):
    """What a fresh decoder makes of the stream from this packet on."""

    NONE = "not the same frames"
    OPEN = "the same frames, but for the leading ones"
    CLEAN = "the same frames"


class PacketInfo(NamedTuple):
    picture: bool = True  # False for a second field, a hidden frame, or headers alone
    key: bool = False
    entry: EntryPoint = EntryPoint.NONE
    droppable: bool = False  # no other frame refers to it
    leading: bool = False  # follows a keyframe but is shown before it
    missing: int = 0  # reference frames that should have come before it
    after_gap: bool = False  # H.264's frame_num shows that a picture it may refer to is absent
    gradual: bool = False  # a keyframe that only begins a gradual refresh


class Bitstream:
    """Goes by the container's keyframe flag. The subclasses read their codecs' own headers."""

    interlaced = False
    may_reorder = False  # whether the headers allow B-frames, whatever the container says
    allows_gaps = False  # whether the encoder may skip frame numbers on purpose
    finds_gaps = True  # whether to work out ``PacketInfo.missing``, which takes longer than the rest

    def __init__(self, *, all_keyframes: bool = False) -> None:
        entry = EntryPoint.CLEAN if all_keyframes else EntryPoint.NONE
        self._key = PacketInfo(key=True, entry=entry, droppable=all_keyframes)
        self._all_keyframes = all_keyframes

    def classify(self, packet: Any) -> PacketInfo:
        return self._key if packet.is_keyframe or self._all_keyframes else PacketInfo(droppable=packet.is_disposable)

    def preamble(self) -> bytes:
        """What a fresh decoder must be sent first, to know what one that saw every packet so far knows."""
        return b""

    def sets_sent(self) -> frozenset[bytes]:
        """The units of that preamble."""
        return frozenset()


class _Vp8(Bitstream):
    def classify(self, packet: Any) -> PacketInfo:
        shown = memoryview(packet)[0] & 0x10
        return super().classify(packet) if shown else PacketInfo(picture=False)


_CLEAN_KEYFRAME = PacketInfo(key=True, entry=EntryPoint.CLEAN)


class _Vp9(Bitstream):
    def classify(self, packet: Any) -> PacketInfo:
        """The VP9 specification, 6.2 and annex B. A superframe is hidden frames and then one that is shown."""
        data = memoryview(packet)
        header = data[0] << (data[0] & 0x30 == 0x30)  # Profile 3 has one more bit before these flags.
        shows_again, is_inter, is_shown = header & 8, header & 4, header & 2
        if not (shows_again or is_shown or data[-1] & 0xE0 == 0xC0):
            return PacketInfo(picture=False)
        return PacketInfo() if shows_again or is_inter else _CLEAN_KEYFRAME


class _Av1(Bitstream):
    def classify(self, packet: Any) -> PacketInfo:
        """The AV1 specification, 5.3 and 5.9. Decoding can begin at a sequence header and a key frame that is shown."""
        data, at, has_sequence = memoryview(packet), 0, False
        while packet.is_keyframe and at + 2 < len(data) and data[at] & 2:  # while the unit gives its size
            unit, size = data[at] >> 3 & 15, 0
            at += 2 if data[at] & 4 else 1
            for shift, byte in enumerate(data[at : at + 8]):
                size, at = size | (byte & 127) << 7 * shift, at + 1
                if byte < 128:
                    break
            if unit in (3, 6):
                is_shown_key = at < len(data) and data[at] >> 4 == 1
                return _CLEAN_KEYFRAME if has_sequence and is_shown_key else PacketInfo(key=is_shown_key)
            has_sequence, at = has_sequence or unit == 1, at + size
        return super().classify(packet)


class _NalUnits(Bitstream):
    """H.264 and HEVC, with start codes or with length prefixes."""

    def __init__(self, extradata: bytes) -> None:
        super().__init__()
        self._parameter_sets: dict[bytes, None] = {}  # those sent in the stream, in the order last seen
        self._prefix_bytes = 0
        is_record = len(extradata) > 6 and not extradata.startswith((b"\x00\x00\x01", b"\x00\x00\x00\x01"))
        for unit in self._record_units(extradata) if is_record else self._units(memoryview(extradata)):
            self._note_header(bytes(unit))

    def classify(self, packet: Any) -> PacketInfo:
        carries_sets = False
        for unit in self._units(memoryview(packet)):
            if self._is_slice(unit[0]):
                kind = self._classify_slice(bytes(unit[:_HEADER_BYTES]), packet.is_keyframe)
                return kind._replace(droppable=False) if carries_sets else kind
            if self._note_header(header := bytes(unit)):
                carries_sets = True
                self._parameter_sets.pop(header, None)
                self._parameter_sets[header] = None
                if len(self._parameter_sets) > _MOST_PARAMETER_SETS:  # Some encoders rewrite one set for every picture.
                    del self._parameter_sets[list(self._parameter_sets)[_MOST_PARAMETER_SETS // 2]]
        return PacketInfo(picture=not self._is_whole(memoryview(packet)))  # Garbage stands where a picture should.

    def preamble(self) -> bytes:
        size = self._prefix_bytes
        return b"".join(
            (len(unit).to_bytes(size) if size else b"\x00\x00\x00\x01") + unit for unit in self._parameter_sets
        )

    def sets_sent(self) -> frozenset[bytes]:
        return frozenset(self._parameter_sets)

    def _is_whole(self, data: memoryview) -> bool:
        if not self._prefix_bytes:
            return bool(_START_CODE.search(data[:8]))
        return sum(self._prefix_bytes + len(unit) for unit in self._units(data)) == len(data)

    def _units(self, data: memoryview) -> Iterator[memoryview]:
        """Each unit up to the first slice, of which only the beginning is looked for."""
        if size := self._prefix_bytes:
            at = 0
            while 0 < (length := int.from_bytes(data[at : at + size])) <= len(data) - at - size:
                yield data[at + size : at + size + length]
                at += size + length
            return
        match = _START_CODE.search(data)
        while match and (at := match.end()) < len(data):
            match = None if self._is_slice(data[at]) else _START_CODE.search(data, at + 1)
            yield data[at : match.start() if match else len(data)]

    @staticmethod
    def _listed(record: bytes, at: int, count: int) -> tuple[list[bytes], int]:
        units = []
        for _ in range(min(count, len(record))):
            length = int.from_bytes(record[at : at + 2])
            units.append(record[at + 2 : at + 2 + length])
            at += 2 + length
        return [unit for unit in units if unit], at

    def _record_units(self, record: bytes) -> list[bytes]:
        raise NotImplementedError

    def _is_slice(self, first_byte: int) -> bool:
        raise NotImplementedError

    def _note_header(self, unit: bytes) -> bool:
        """Learn from a unit that is not a slice. True if later pictures depend on it."""
        raise NotImplementedError

    def _classify_slice(self, header: bytes, flagged: bool) -> PacketInfo:
        raise NotImplementedError


class _H264(_NalUnits):
    _WITH_CHROMA_FORMAT = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)

    def __init__(self, extradata: bytes) -> None:
        self._number_bits = self._plane_bits = 0
        self._may_reset = False
        self._last_reference: int | None = None
        self._first_field: tuple[int, int] | None = None
        super().__init__(extradata)

    def _record_units(self, record: bytes) -> list[bytes]:
        self._prefix_bytes = (record[4] & 3) + 1
        return self._listed(record, 6, record[5] & 31)[0]

    def _is_slice(self, first_byte: int) -> bool:
        return first_byte & 31 in (1, 2, 5)

    def _note_header(self, unit: bytes) -> bool:
        if unit[0] & 31 == 7:
            try:
                self._read_sequence(Bits(unit[1:1024]))
            except ValueError:
                self._number_bits = 0
        # FFmpeg works around the faults of old x264 versions, which it knows by this message.
        return unit[0] & 31 in (7, 8) or (unit[0] & 31 == 6 and b"x264 - core" in unit)

    def _read_sequence(self, bits: Bits) -> None:
        """ITU-T H.264, 7.3.2.1.1, as far as frame_mbs_only_flag."""
        profile = bits.read(24) >> 16
        bits.golomb()
        if profile in self._WITH_CHROMA_FORMAT:
            is_444 = bits.golomb() == 3
            self._plane_bits = 2 * bits.read(1) if is_444 else 0
            bits.golomb(), bits.golomb(), bits.read(1)
            for matrix in range((12 if is_444 else 8) * bits.read(1)):
                scale = 8 * bits.read(1)
                for _ in range(16 if matrix < 6 else 64):
                    scale = scale and (scale + bits.signed_golomb()) % 256
        self._number_bits = bits.golomb() + 4
        order_type = bits.golomb()
        self.may_reorder = profile != 66 and order_type != 2  # Baseline has no B-frames, and type 2 cannot number them.
        if order_type == 0:
            bits.golomb()
        elif order_type == 1:
            bits.read(1), bits.golomb(), bits.golomb()
            for _ in range(bits.golomb()):
                bits.golomb()
        bits.golomb()
        self.allows_gaps = bool(bits.read(1))
        bits.golomb(), bits.golomb()
        self.interlaced = not bits.read(1)

    def _classify_slice(self, header: bytes, flagged: bool) -> PacketInfo:
        is_idr, is_reference = header[0] & 31 == 5, bool(header[0] & 0x60)
        missing, field, after_gap, slice_type = 0, None, False, None
        if self._number_bits and (self.interlaced or self.finds_gaps):
            try:
                bits = Bits(header[1:])
                _, slice_type, _, _ = bits.golomb(), bits.golomb(), bits.golomb(), bits.read(self._plane_bits)
                number = bits.read(self._number_bits)
                field = (number, bits.read(1)) if self.interlaced and bits.read(1) else None
            except ValueError:
                return PacketInfo()
            if self._last_reference is not None and not is_idr:
                skipped = max((number - self._last_reference) % (1 << self._number_bits) - 1, 0)
                # A picture may reset the count, so that 1 follows anything. Encoders do so only with I pictures.
                after_gap = skipped > 0 and not (number == 1 and self._may_reset)
                missing = skipped if number > 1 and not (flagged or self.allows_gaps) else 0
            self._last_reference = number if is_reference else number - 1
            self._may_reset = slice_type % 5 == 2 and not is_idr
        if field and self._first_field == (field[0], 1 - field[1]) and not is_idr:
            self._first_field = None
            return PacketInfo(picture=False)
        self._first_field = field
        entry = EntryPoint.CLEAN if is_idr else EntryPoint.NONE
        is_gradual = flagged and slice_type is not None and slice_type % 5 not in (2, 4)
        droppable = not (is_reference or self.interlaced)
        return PacketInfo(True, is_idr or flagged, entry, droppable, False, missing, after_gap, is_gradual)


class _Hevc(_NalUnits):
    may_reorder = True

    def __init__(self, extradata: bytes) -> None:
        self._top_layer = 7
        super().__init__(extradata)

    def _record_units(self, record: bytes) -> list[bytes]:
        record, units, at = record.ljust(23, b"\x00"), [], 23
        self._prefix_bytes = (record[21] & 3) + 1
        for _ in range(record[22]):
            listed, at = self._listed(record, at + 3, int.from_bytes(record[at + 1 : at + 3]))
            units += listed
        return units

    def _is_slice(self, first_byte: int) -> bool:
        return first_byte >> 1 < 32

    def _note_header(self, unit: bytes) -> bool:
        if unit[0] >> 1 == 33 and len(unit) > 2:
            self._top_layer = unit[2] >> 1 & 7
        return unit[0] >> 1 in (32, 33, 34)

    def _classify_slice(self, header: bytes, flagged: bool) -> PacketInfo:
        """ITU-T H.265, table 7-1. A "non-reference" picture may still serve a higher temporal layer."""
        kind, layer = header[0] >> 1, (header[-1] if len(header) < 2 else header[1] & 7) - 1
        if 16 <= kind <= 21:
            return PacketInfo(key=True, entry=EntryPoint.CLEAN if kind in (19, 20) else EntryPoint.OPEN)
        droppable = kind < 16 and kind % 2 == 0 and layer == self._top_layer
        return PacketInfo(key=False, droppable=droppable, leading=kind in (8, 9))


def bitstream_for(codec: Any, extradata: bytes) -> Bitstream:
    name = codec.canonical_name
    if name in ("h264", "hevc"):
        return (_H264 if name == "h264" else _Hevc)(extradata)
    own = {"vp8": _Vp8, "vp9": _Vp9, "av1": _Av1}.get(name)
    return own() if own else Bitstream(all_keyframes=codec.intra_only)
