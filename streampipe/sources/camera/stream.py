"""One open connection to a camera, whatever its protocol."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

from streampipe.decode.bitstream import Bitstream
from streampipe.decode.causes import explained
from streampipe.decode.container import CodecTemplate, Demuxer, Origin, open_container

UNDECODABLE = "its video cannot be decoded"


class Arrival(NamedTuple):
    """One coded frame. Its packet ``is_corrupt`` if a part of it is missing."""

    packet: Any
    pts_s: float | None
    arrival_s: float
    after_loss: bool = False  # Something is missing between the last one and this one.
    captured_s: float | None = None  # Unix time by the camera's clock, if that can be believed


class Description(NamedTuple):
    template: CodecTemplate
    pixels: int  # 0 if the headers do not say
    interval_s: float  # as declared


class LiveStream:
    """Only the thread that reads it may close it. Another thread stops it through its ``Network``."""

    reader = "streampipe"
    has_lag = True  # Its frames come as soon as they can, so their timestamps show any delay upstream.
    shows_loss = True  # Its transport loses nothing, or says when it has. Otherwise only a CPU decoder can tell.
    quiet_s = 0.0  # how long it may be silent by design
    is_over = False  # It said that it has ended for good.
    read_error: str | None = None

    label: str
    format: str
    codec: str
    bitstream: Bitstream

    def arrivals(self) -> Iterator[Arrival]:
        """Until the connection ends. A break is an OSError, or is noted in ``read_error``."""
        raise NotImplementedError

    def preamble(self) -> bytes:
        """The parameter sets so far, for a fresh decoder."""
        return self.bitstream.preamble()

    def describe(self, first: bytes) -> Description:
        """From the first frame that is to be decoded, with its preamble. Any thread may ask, also after ``close``."""

        def demuxed() -> Demuxer:
            raw_format = self.codec if self.codec in ("h264", "hevc") else f"{self.codec}_pipe".removeprefix("m")
            return Demuxer(open_container(io.BytesIO(first), format=raw_format), Origin(self.label))

        with contextlib.closing(explained(self.label, demuxed, UNDECODABLE)) as video:
            return Description(video.template, video.pixels, video.declared_interval_s)

    def close(self) -> None:
        raise NotImplementedError
