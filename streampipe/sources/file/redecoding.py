"""Decoding a frame again, for one that did not keep its full-size picture."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

from streampipe.decode.container import Demuxer
from streampipe.decode.decoder import Decoded, Decoder, DecoderFactory
from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.picture import Picture
from streampipe.runtime.clock import Clock
from streampipe.runtime.locks import new_lock
from streampipe.sources.file.gops import HIDDEN, Gop
from streampipe.sources.file.numbering import Selection
from streampipe.sources.file.plain import PlainDecoding, PlainFrame
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import why_plain

_RECENT = 8  # pictures kept, for the threads that save a batch's frames slightly out of order


def _decode(decoder: Decoder, gops: Sequence[Gop]) -> Iterator[Decoded]:
    """All but the leading frames."""
    for gop in gops:
        for coded in gop.packets:
            if not coded.info.leading:
                yield from decoder.feed(gop.labelled(coded), gop.preamble)
    yield from decoder.drain()


def _counted(frames: Iterator[Decoded], gop: Gop) -> Iterator[Decoded]:
    """Gives each its index as its token."""
    indices = [coded.index for coded in gop.shown if not coded.info.leading]
    for index, decoded in zip(indices, (each for each in frames if each.token != HIDDEN), strict=False):
        if decoded.token not in (None, index):
            return
        yield decoded._replace(token=index)


def _whole_pictures(decoder: Decoder, gops: Sequence[Gop]) -> Iterator[tuple[int | None, Picture]]:
    frames = _decode(decoder, gops) if gops[-1].exact else _counted(_decode(decoder, gops[-1:]), gops[-1])
    return ((each.token, decoder.picture(each)) for each in frames if not each.damaged)


class Redecoder:
    """Decodes one file's GOPs again from their packets. Asked for frames in order, it decodes each packet once."""

    def __init__(self, new_decoder: Callable[[], Decoder]) -> None:
        self._new_decoder = new_decoder
        self._lock = new_lock()
        self._gop: Gop | None = None
        self._pictures: Iterator[tuple[int | None, Picture]] = iter(())
        self._recent: OrderedDict[int | None, Picture] = OrderedDict()

    def picture(self, gops: Sequence[Gop], index: int) -> Picture:
        """The frame is in the last of ``gops``. Those before it are for a keyframe that proves to be none."""
        with self._lock:
            if index in self._recent or (gops[-1] is self._gop and self._advance_to(index)):
                return self._recent[index]
            for first in reversed(range(len(gops))):
                self._gop, self._pictures = gops[-1], _whole_pictures(self._new_decoder(), gops[first:])
                if self._advance_to(index):
                    return self._recent[index]
            raise SourceError("a frame could not be decoded a second time")

    def _advance_to(self, index: int) -> bool:
        for found, picture in self._pictures:
            self._recent[found] = picture
            if len(self._recent) > _RECENT:
                self._recent.popitem(last=False)
            if found == index:
                return True
        return False


def decode_at(video: Demuxer, index: int, options: Options) -> Picture:
    is_predictable, planner = not why_plain(video), Planner(video, Selection(first=index, stop=index + 1))
    if is_predictable:
        planner.go_to_sure_point(index)
    decoders = DecoderFactory(options, Clock(), 1)
    for found in PlainDecoding(planner, lambda template: decoders.on_cpu(template, 1)):
        if isinstance(found, PlainFrame) and found.index == index:
            return found.decoder.picture(found.decoded)
    raise SourceError(f"{video.label}: has changed since its frames were cached")
