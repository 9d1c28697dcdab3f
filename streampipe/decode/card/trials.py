"""Whether the card decodes a stream as the CPU does, judged by its first keyframe."""

import threading
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from streampipe.decode.card.decoder import DECLARED, NvDecoder
from streampipe.decode.container import CodecTemplate, new_packet
from streampipe.decode.decoder import Decoder
from streampipe.picture import CardPicture, Orientation, Picture
from streampipe.runtime.clock import Clock

_CODECS = ("h264", "hevc", "av1", "vp9", "vp8")  # Their standards leave no rounding to the decoder, as MPEG-2's does.
_HALF_A_LEVEL = 0.5


class Stream(NamedTuple):
    """What the CPU makes of a stream's first keyframe."""

    kind: Hashable  # One decoder and one trial serve all streams of a kind.
    orientation: Orientation
    why_not: str | None  # why it is not worth a trial


def _first_picture(decoder: Decoder, keyframe: bytes) -> Picture | None:
    frames = decoder.feed(new_packet(keyframe)) + decoder.drain()
    decoder.errors = 0
    return decoder.picture(frames[0]) if frames else None


def _components(picture: Picture) -> list[Any]:
    """Y, U and V in 8-bit levels."""
    planes = [plane.cpu().numpy() if isinstance(picture, CardPicture) else plane for plane in picture.planes]
    scale = np.float32(256 / (picture.format.color.peak + 1))
    return [plane[..., i] * scale for plane in planes for i in range(plane.shape[2])]


class Trials:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._streams: weakref.WeakKeyDictionary[CodecTemplate, Stream] = weakref.WeakKeyDictionary()
        self._verdicts: dict[Hashable, str | None] = {}
        self._lock = threading.Lock()

    def stream_of(self, template: CodecTemplate) -> Stream:
        if template.keyframe is None:
            return Stream(None, Orientation(), "the video is interlaced, or has no keyframe to try")
        if template not in self._streams:
            self._streams[template] = self._examine(template, template.keyframe)
        return self._streams[template]

    def _examine(self, template: CodecTemplate, keyframe: bytes) -> Stream:
        if template.codec not in _CODECS:
            return Stream(None, Orientation(), f"it is not used for {template.codec}")
        decoder = Decoder(template, 1, None, self._clock)
        if (picture := _first_picture(decoder, keyframe)) is None or decoder.has_deinterlaced:
            return Stream(None, Orientation(), "the video is interlaced, or has no keyframe to try")
        form, declared = picture.format, template.stream.codec_context
        kind = template.codec, form._replace(orientation=Orientation()), *(getattr(declared, name) for name in DECLARED)
        is_usual = form.subsampling == (2, 2) and not (form.height | form.width) & 1
        return Stream(kind, form.orientation, None if is_usual else "it is used only for 4:2:0 pictures of even size")

    def known_fault(self, stream: Stream) -> str | None:
        return stream.why_not or self._verdicts.get(stream.kind)

    def fault_of(self, decoder: NvDecoder, stream: Stream) -> str | None:
        """The first decoder of each kind is tried, and can then go on to do the work."""
        with self._lock:
            if stream.kind not in self._verdicts:
                self._verdicts[stream.kind] = self._compare(decoder)
        return self._verdicts[stream.kind]

    def _compare(self, decoder: NvDecoder) -> str | None:
        template = decoder.template
        assert template.keyframe is not None
        theirs = _first_picture(decoder, template.keyframe)
        ours = _first_picture(Decoder(template, 1, None, self._clock), template.keyframe)
        if not isinstance(theirs, CardPicture) or ours is None:
            return f"this card does not decode this kind of {template.codec}, or has no memory left"
        if theirs.format.shapes[0] != ours.format.shapes[0]:
            return f"its first picture is {theirs.format.size}, and the CPU's is {ours.format.size}"
        levels = max(np.abs(a - b).max() for a, b in zip(_components(theirs), _components(ours), strict=True))
        if levels > _HALF_A_LEVEL:
            return f"its first picture differs from the CPU's by {levels:.0f} levels"
        return None
