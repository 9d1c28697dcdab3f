"""Decoding a frame again, for one that did not keep its full-size picture."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator

from streampipe.decode.container import CodecTemplate, Demuxer
from streampipe.decode.decoder import Decoder
from streampipe.errors import SourceError
from streampipe.picture import Picture
from streampipe.runtime.clock import Clock
from streampipe.sources.file.gops import Gop, GopPacket
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.seeking import seek_to_start

_RECENT = 8  # pictures kept, for the threads that save a batch's frames slightly out of order


def _decode(
    template: CodecTemplate, color_matrix: str | None, packets: Iterable[tuple[GopPacket, bytes]]
) -> Iterator[tuple[int | None, Picture]]:
    """Each picture with its place in display order. Each packet comes with its GOP's parameter sets."""
    decoder = Decoder(template, 1, color_matrix, Clock())
    for coded, preamble in packets:
        coded.packet.pts, coded.packet.dts = coded.order, None
        yield from ((decoded.token, decoder.picture(decoded)) for decoded in decoder.feed(coded.packet, preamble))
    yield from ((decoded.token, decoder.picture(decoded)) for decoded in decoder.drain())


class Redecoder:
    """Decodes one file's GOPs again from their packets. Asked for frames in order, it decodes each packet once."""

    def __init__(self, template: CodecTemplate, color_matrix: str | None) -> None:
        self._template, self._color_matrix = template, color_matrix
        self._lock = threading.Lock()
        self._gop: Gop | None = None
        self._pictures: Iterator[tuple[int | None, Picture]] = iter(())
        self._recent: OrderedDict[int | None, Picture] = OrderedDict()

    def picture(self, gop: Gop, order: int) -> Picture:
        with self._lock:
            if order not in self._recent and not (gop is self._gop and self._advance_to(order)):
                packets = ((coded, gop.preamble) for coded in gop.packets if not coded.info.leading)
                self._gop, self._pictures = gop, _decode(self._template, self._color_matrix, packets)
                if not self._advance_to(order):
                    raise SourceError("a frame could not be decoded a second time")
            return self._recent[order]

    def _advance_to(self, order: int) -> bool:
        for found, picture in self._pictures:
            self._recent[found] = picture
            if len(self._recent) > _RECENT:
                self._recent.popitem(last=False)
            if found == order:
                return True
        return False


def decode_at(video: Demuxer, time_s: float, color_matrix: str | None) -> Picture:
    """The frame of a file at this video time."""
    planner = Planner(video, None, time_s, time_s + 1e-5)
    seek_to_start(video, planner.progress, time_s)
    packets = [(coded, plan.gop.preamble) for plan in planner.plans() for coded in plan.packets]
    wanted = {coded.order for coded, _ in packets if coded.wanted}
    for order, picture in _decode(video.template, color_matrix, packets):
        if order in wanted:
            return picture
    raise SourceError(f"{video.label}: has changed since its frames were cached")
