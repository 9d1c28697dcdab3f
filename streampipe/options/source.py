"""One source's own settings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any, Union

from streampipe.options import checks, keywords
from streampipe.options.checks import OneOf
from streampipe.options.definition import Checked, Tag, option
from streampipe.options.redaction import shown, shown_name
from streampipe.options.signatures import documented

if TYPE_CHECKING:
    from streampipe.sources.push import PushSource

Location = Union[keywords.StrPath, int, IO[bytes], "PushSource", Iterable[Any]]

RTSP_CLIENT_MEANING = "What reads RTSP: auto takes streampipe's own client where it can, and FFmpeg's otherwise."
MOTION_MEANING = "Skip frames in which nothing has moved. A number is a sensitivity, where true is 1."
TLS_VERIFY_MEANING = "Check the certificate of an https, rtsps or rtmps address."


@documented()
@dataclass(frozen=True, repr=False)
class Source(Checked):
    """A source with settings of its own. Those left out follow the pipeline's options."""

    location: Location
    """A path, a folder, a glob, a URL, a camera number, a file object, a PushSource or an iterable of pictures."""
    name: str | None = option(None, checks.text, "Its name in frames, reports and file names.")
    """Its name in frames, reports and file names."""
    fps: float | None = option(None, checks.positive, "At most this many frames per second of video.", Tag.FRAMES)
    """At most this many frames per second of video."""
    priority: int = option(0, checks.whole(-1000, 1000), "Under a degrade budget, lower priorities shed load first.")
    """Under a degrade budget, lower priorities shed load first."""
    roi: tuple[int, int, int, int] | None = option(
        None, checks.region, "The part to keep: (x1, y1, x2, y2) in displayed pixels, cut before resizing.", Tag.FRAMES
    )
    """The part to keep: (x1, y1, x2, y2) in displayed pixels, cut before resizing."""
    live: bool | None = option(None, checks.boolean, "Say whether a pipe, a web address or a file is a camera.")
    """Say whether a pipe, a web address or a file is a camera."""
    loop: bool | None = option(None, checks.boolean, "Play a file as an endless camera.")
    """Play a file as an endless camera."""
    transport: keywords.Transport | None = option(None, OneOf(keywords.Transport), "What carries RTSP.")
    """What carries RTSP."""
    video_stream: int | None = option(
        None,
        checks.whole(0, 1000),
        "Which video stream to read, from 0. By default, the one a player would show.",
        Tag.FRAMES,
    )
    """Which video stream to read, from 0. By default, the one a player would show."""
    rtsp_client: keywords.RtspClient | None = option(None, OneOf(keywords.RtspClient), RTSP_CLIENT_MEANING)
    """What reads RTSP: auto takes streampipe's own client where it can, and FFmpeg's otherwise."""
    tls_verify: bool | None = option(None, checks.boolean, TLS_VERIFY_MEANING)
    """Check the certificate of an https, rtsps or rtmps address."""
    motion: bool | float | None = option(None, checks.sensitivity, MOTION_MEANING)
    """Skip frames in which nothing has moved. A number is a sensitivity, where true is 1."""

    def __repr__(self) -> str:
        return f"Source({shown(self.location)!r}, name={self.name and shown_name(self.name)!r})"


Sources = Location | Source | Mapping[str, Any]
