"""Coded video for scripted cameras, and RTP packets of it."""

import functools
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

import av

from tests.support import one_decoder
from tools.clips import write_clip

SIZE = 144, 192


class Frame(NamedTuple):
    number: int  # in display order
    units: list[bytes]
    is_key: bool
    ts_bytes: bytes


class Stream(NamedTuple):
    codec: str
    frames: list[Frame]  # in decoding order
    truth: list  # each picture's luma, from one plain decoder that saw it all

    def kind(self, unit):
        return unit[0] >> 1 if self.codec == "hevc" else unit[0] & 31

    def is_parameter_set(self, unit):
        return self.kind(unit) in ((32, 33, 34) if self.codec == "hevc" else (7, 8))


@functools.cache
def coded(codec="h264", frames=60, gop=10, slices=1, b_frames=0, refresh="closed", rate=30, size=SIZE, more=""):
    """``refresh`` is closed, open or gradual."""
    settings = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={b_frames}:b-adapt=0:slices={slices}:crf=12"
    settings += ":ctu=16:frame-threads=1" if codec == "hevc" else ":threads=1:sliced-threads=0"
    settings += f":open-gop={int(refresh == 'open')}:intra-refresh={int(refresh == 'gradual')}:repeat-headers=1{more}"
    library = "x265" if codec == "hevc" else "x264"
    options = {f"{library}-params": settings, "preset": "veryfast"}
    with tempfile.TemporaryDirectory() as folder:
        path = write_clip(Path(folder, "a.ts"), frames, size, codec=f"lib{library}", rate=rate, options=options)
        with av.open(str(path)) as container:
            packets = [packet for packet in container.demux() if packet.size]
        order, data = sorted(packet.pts for packet in packets), path.read_bytes()
        cuts = [0, *(packet.pos for packet in packets[1:]), None]
        return Stream(
            codec,
            [
                Frame(order.index(packet.pts), units_of(bytes(packet)), packet.is_keyframe, data[start:end])
                for packet, start, end in zip(packets, cuts, cuts[1:], strict=False)
            ],
            one_decoder(path),
        )


def joined(first, second):
    later = [frame._replace(number=frame.number + len(first.frames)) for frame in second.frames]
    return Stream(first.codec, first.frames + later, first.truth + second.truth)


def units_of(data):
    return [unit.rstrip(b"\0") for unit in data.split(b"\0\0\1")[1:]]


def payloads(stream, units, mtu=300, aggregate=False):
    """RFC 6184, 5.6 to 5.8, and RFC 7798, 4.4."""
    is_hevc, made = stream.codec == "hevc", []
    if aggregate and (sets := [unit for unit in units if stream.is_parameter_set(unit)]):
        made.append((b"\x60\x01" if is_hevc else b"\x78") + b"".join(len(unit).to_bytes(2) + unit for unit in sets))
        units = [unit for unit in units if unit not in sets and stream.kind(unit) != (35 if is_hevc else 9)]
    for unit in units:
        if len(unit) <= mtu:
            made.append(unit)
            continue
        head, body = (bytes([49 << 1, unit[1]]), unit[2:]) if is_hevc else (bytes([unit[0] & 0xE0 | 28]), unit[1:])
        for at in range(0, len(body), mtu):
            flags = (at == 0) << 7 | (at + mtu >= len(body)) << 6
            made.append(head + bytes([flags | stream.kind(unit)]) + body[at : at + mtu])
    return made


class Rtp(NamedTuple):
    sequence: int
    timestamp: int
    marker: bool
    payload: bytes
    frame: int  # its place in decoding order
    payload_type: int = 96

    def __bytes__(self):
        second = self.payload_type | self.marker << 7
        return struct.pack(">BBHII", 0x80, second, self.sequence % 2**16, self.timestamp % 2**32, 7) + self.payload


FIRST_TIMESTAMP = 2**32 - 45000  # Both counters soon wrap around.


def rtp_packets(stream, rate=30, frames=None, **packing):
    """``frames`` are the places of those to send; a relay that drops others leaves no gap in the sequence."""
    packets = []
    for place in range(len(stream.frames)) if frames is None else frames:
        frame = stream.frames[place]
        made, timestamp = payloads(stream, frame.units, **packing), FIRST_TIMESTAMP + round(frame.number * 90000 / rate)
        for at, payload in enumerate(made, 1):
            packets.append(Rtp(2**16 - 50 + len(packets), timestamp, at == len(made), payload, place))
    return packets


def sender_report(unix_s, timestamp):
    seconds, fraction = divmod(unix_s + 2208988800, 1)
    return struct.pack(">BBHIIII8x", 0x80, 200, 6, 7, int(seconds) % 2**32, int(fraction * 2**32), timestamp % 2**32)
