"""Packets into a file as they are."""

import heapq
from fractions import Fraction
from typing import Any

import av

from streampipe.decode.container import CodecTemplate, new_packet
from streampipe.recording.ordering import DisplayOrder
from streampipe.saving.muxing import FRAGMENT_FLAGS, FRAGMENTED, TICK, Muxed
from streampipe.sources.tape import Taped
from streampipe.storage.growing import GrowingFile

_IN_MP4 = ("h264", "hevc", "av1", "vp9", "mpeg4", "mpeg2video", "mpeg1video", "mjpeg", "png")
_CLUSTERS = {"live": "1", "cluster_time_limit": "400", "flush_packets": "1"}
_CONTAINERS = {
    # The header waits for the first fragment, so that an edit list can start the clip at 0.
    ".mp4": ("mp4", FRAGMENTED | {"movflags": f"{FRAGMENT_FLAGS}+delay_moov", "frag_duration": "400000"}),
    ".webm": ("webm", _CLUSTERS),
    ".mkv": ("matroska", _CLUSTERS),
    ".nut": ("nut", {"flush_packets": "1", "avoid_negative_ts": "disabled"}),
}
_MOST_REORDERED = 4  # frames that come before another and are shown after it
_FIRST_STEP = round(1 / 30 / TICK)


def suffix_for(codec: str | None) -> str:
    return ".mp4" if codec in _IN_MP4 else {"vp8": ".webm", "rawvideo": ".nut"}.get(codec or "", ".mkv")


def _with_preamble(key: Taped) -> bytes:
    assert key.headers is not None
    return key.headers.preamble + bytes(key.packet)


def _size_of(key: Taped, template: CodecTemplate) -> tuple[int, int] | None:
    """Width and height, which only a decoder can tell for every codec."""
    assert key.headers is not None
    decoder = template.new_context()
    decoder.thread_count, decoder.flags2 = 1, decoder.flags2 | av.codec.context.Flags2.show_all
    if key.headers.extradata:
        decoder.extradata = key.headers.extradata
    try:
        frames = decoder.decode(new_packet(_with_preamble(key))) + decoder.decode(None)
    except av.error.FFmpegError:
        return None
    return (frames[0].width, frames[0].height) if frames else None


class Remuxer:
    """RTP and raw streams have no DTS, so it is made here: the same times in rising order, a few frames earlier."""

    def __init__(self, file: GrowingFile, key: Taped) -> None:
        assert key.headers is not None
        self.zero_s = max(key.at_s, 0)  # An edit list may hide a file's first frames.
        self._file, self._first, self._headers, self._muxed = file, key, key.headers, Muxed()
        self._template = template = key.take.template(_with_preamble(key))
        self._size = _size_of(key, template)
        is_unordered = not key.take.has_pts and template.stream.codec_context.reorder_depth
        self.order = DisplayOrder(template) if is_unordered else None
        kind, options = _CONTAINERS[file.path.suffix]
        self._container: Any = av.open(self._muxed, "w", format=kind, options=options)
        self._stream = self._container.add_stream_from_template(template.stream, opaque=True)
        self._stream.time_base = TICK
        self._describe(self._stream.codec_context)
        first = self._tick(key)
        self._waiting = [first - frames * _FIRST_STEP for frames in range(_MOST_REORDERED, 0, -1)]  # a heap of times
        self._dts, self._step = self._waiting[0] - _FIRST_STEP, _FIRST_STEP

    def _describe(self, context: Any) -> None:
        """The template is from the stream's start, and this keyframe may differ."""
        has_start_codes = self._headers.preamble.startswith(b"\0\0\0\1")
        if self._size and self._size != (context.width, context.height):
            context.width, context.height = self._size
            if has_start_codes:
                context.extradata = self._headers.preamble
        if self._headers.extradata:
            context.extradata = self._headers.extradata
        if self._template.pixel_aspect:
            context.sample_aspect_ratio = Fraction(self._template.pixel_aspect).limit_denominator(10_000)
        # Safari plays HEVC only as hvc1, but under that tag the muxer removes parameter sets from packets.
        if self._template.tag == "hvc1" or (self._file.path.suffix != ".mp4" and self._template.tag):
            context.codec_tag = self._template.tag

    def can_go_on_with(self, key: Taped) -> bool:
        assert key.headers is not None
        if key.take is not self._first.take or key.headers.extradata != self._headers.extradata:
            return False
        is_same, self._headers = key.headers == self._headers, key.headers
        return is_same or _size_of(key, self._template) in (None, self._size)

    def add(self, taped: Taped) -> None:
        data = _with_preamble(taped) if taped is self._first else bytes(taped.packet)
        for each in self.order.add(taped, data) if self.order else [(taped, data)]:
            self._mux(*each)

    def _mux(self, taped: Taped, data: bytes) -> None:
        if self.order and taped.serial == self._first.serial:  # Its true time is known only now.
            self.zero_s = max(taped.at_s, 0)
        packet, tick = av.Packet(data), self._tick(taped)
        dts = max(heapq.heappushpop(self._waiting, tick), self._dts + 1)
        self._dts, self._step = dts, min(dts - self._dts, round(1 / TICK))
        packet.stream, packet.time_base, packet.is_keyframe = self._stream, TICK, taped.info.key
        packet.pts, packet.dts, packet.duration = max(tick, dts), dts, self._step
        self._container.mux_one(packet)

    def _tick(self, taped: Taped) -> int:
        return round((taped.at_s - self.zero_s) * TICK.denominator)

    def flush(self) -> None:
        """Write the fragments that are whole."""
        self._file.append(self._muxed.take())

    def finish(self) -> None:
        for each in self.order.finish() if self.order else ():
            self._mux(*each)
        self._container.close()
        self.flush()
