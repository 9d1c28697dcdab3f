"""Joining an HEVC stream that refreshes its picture gradually, and may never send another keyframe.

Such a stream need not say when the picture is whole, and x265's does not. So two decoders run side by side. One has
grey for what came before, and the other white. When they agree, the picture no longer depends on what was missed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.hevc_references import References
from streampipe.sources.camera.intake import Received

_WAIT_FRAMES = 64  # Most streams have sent a keyframe by then, and cost no decoding here.
_MOST_HELD_BYTES = 32 << 20
# x265 lets a little of the old picture leak into the new, so its decoders may never agree exactly. In levels of 255:
_MEAN_DIFFERENCE, _LARGEST_DIFFERENCE = 1.0, 16
_AGREEMENTS = 3  # in a row


def _planes(frame: Any) -> list[np.ndarray]:
    """The decoder's own memory, without the padding."""
    kind = np.dtype(np.uint8 if frame.format.components[0].bits == 8 else np.uint16)
    return [np.frombuffer(plane, kind).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes]


def _agree(one: Any, other: Any) -> bool:
    level = 1 << one.format.components[0].bits - 8
    for ours, theirs in zip(_planes(one), _planes(other), strict=True):
        difference = np.maximum(ours, theirs) - np.minimum(ours, theirs)
        if difference.max() > _LARGEST_DIFFERENCE * level or difference.mean() > _MEAN_DIFFERENCE * level:
            return False
    return True


class GradualJoin:
    """It is given every packet from some point on, with none missing."""

    def __init__(self, make_decoder: Callable[[Received], Decoder]) -> None:
        self.references = References()
        self._make_decoder = make_decoder
        self._held: list[Received] = []
        self._held_bytes = self._agreements = 0
        self._decoders: tuple[Decoder, Decoder] | None = None
        self._reorders = False

    def add(self, received: Received) -> Decoder | None:
        """Once the picture is whole: the decoder that has it, and that takes the packets after this one."""
        if self._reorders:
            return None
        self._held.append(received)
        self._held_bytes += received.arrival.packet.size
        if self._decoders is None:
            if len(self._held) < _WAIT_FRAMES and self._held_bytes < _MOST_HELD_BYTES:
                return None
            self._decoders = self._make_decoder(received), self._make_decoder(received)
        for each in self._held:
            self._decode(each, received.preamble, *self._decoders)
        self._held.clear()
        return self._decoders[0] if self._agreements >= _AGREEMENTS and not self._reorders else None

    def _decode(self, received: Received, preamble: bytes, grey: Decoder, white: Decoder) -> None:
        packet = received.arrival.packet
        packet.pts, packet.dts = received.serial, None
        is_self_contained = self.references.are_all_known(preamble * grey.fresh + bytes(packet))
        frames: list[Decoded] = grey.feed(packet, preamble) + white.feed(packet, preamble)
        self._reorders |= any(decoded.token != received.serial for decoded in frames)  # too late to whiten them
        if len(frames) != 2 or self._reorders:
            self._agreements = 0
        elif is_self_contained:
            self._agreements = (self._agreements + 1) * _agree(frames[0].frame, frames[1].frame)
        else:  # A picture that was missed is grey in both, and may be referred to for a long time.
            self._agreements = 0
            for plane in _planes(frames[1].frame):
                plane[:] = (1 << frames[1].frame.format.components[0].bits) - 1
