"""Encoded video as a source: a file, a camera, or a stream that may be either."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streampipe.errors import SourceError
from streampipe.options import urls
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown
from streampipe.options.source import Source
from streampipe.picture import Picture
from streampipe.runtime.clock import Clock
from streampipe.runtime.state import SourceState
from streampipe.runtime.threads import NETWORK_PATIENCE_S
from streampipe.sources.base import ResolvedSource
from streampipe.sources.chosen import Chosen
from streampipe.sources.context import SourceContext
from streampipe.sources.file.playlist import Turn
from streampipe.sources.images import IMAGE_SUFFIXES, ImageSource

if TYPE_CHECKING:
    from streampipe.decode.container import Demuxer
    from streampipe.decode.network import Network
    from streampipe.sources.file.listing import Listing


VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".m2v",
    ".flv", ".wmv", ".asf", ".ogv", ".mxf", ".dv", ".nut", ".y4m", ".gif", ".h264", ".264", ".avc", ".h265", ".265",
    ".hevc", ".ivf", ".obu", ".mjpeg", ".mjpg", ".dav",
}  # fmt: skip
_CAMERAS_USE_TOO = {".ts", ".flv", ".mjpeg", ".mjpg", ".jpg", ".jpeg"}


@dataclass(frozen=True)
class VideoSource(ResolvedSource):
    """The subclasses differ in where their bytes come from. ``is_live`` then says how the open video is played."""

    def new_network(self, options: Options | None = None) -> "Network":
        from streampipe.decode.network import ANSWER_S, Network

        timeout_s = max(ANSWER_S, (options and options.connect_timeout) or 0)
        return Network(tls_verify=self.settings.tls_verify is not False, timeout_s=timeout_s)

    def open(self, network: "Network | None" = None, contents: Any = None) -> "Demuxer":
        """``contents`` is what ``open_contents`` gave, if it has been called."""
        from streampipe.decode.container import Origin, demux_bytes
        from streampipe.decode.hls import HlsClient
        from streampipe.decode.opening import SHORT_PROBING, open_device, open_file, open_url
        from streampipe.sources.web import Body

        origin, network = Origin(self.label, self.settings.video_stream), network or self.new_network()
        match contents := self.open_contents(network) if contents is None else contents:
            case str():
                return open_url(origin, contents, network, transport=self.settings.transport, is_file=self.is_stored)
            case int() | Path():
                return open_device(origin, contents)
            case HlsClient():
                origin = Origin(self.label, None if contents.variants else origin.video_stream, hls=contents)
                return self.explained(
                    lambda: demux_bytes(origin, contents.chunks(), SHORT_PROBING if contents.is_live else {})
                )
            case Body():
                return self.explained(
                    lambda: demux_bytes(origin, contents.chunks(), {} if self.is_stored else SHORT_PROBING)
                )
        return open_file(origin, contents)

    def open_contents(self, network: "Network") -> Any:
        """Its bytes, or else the address or the device that FFmpeg opens itself."""
        if not (isinstance(url := self.location, str) and urls.scheme_of(url) in urls.WEB_SCHEMES):
            return self.location
        from streampipe.decode.web import WebClient
        from streampipe.sources.web import contents_of, first_answer

        client, variant = WebClient(url, network), self.settings.video_stream
        return self.explained(lambda: contents_of(self.label, url, client, first_answer(client), variant))

    def explained[T](self, attempt: Callable[[], T]) -> T:
        from streampipe.decode.causes import explained

        return explained(self.label, attempt)

    def open_video_or_image(self, network: "Network", contents: Any = None) -> "Demuxer | ImageSource":
        """An image is read as one however it comes: without its suffix, as a file object, or from the web."""
        from streampipe.decode.images.signatures import HEAD_BYTES, JPEG_HEAD_BYTES, is_surely_image
        from streampipe.decode.opening import download
        from streampipe.decode.shared_file import SharedFile

        if self.is_camera or self.is_replayed:
            return self.open(network, contents)
        file = self.open_contents(network) if contents is None else contents
        if not (isinstance(file, SharedFile) and is_surely_image(file.read(0, JPEG_HEAD_BYTES))):
            video = self.open(network, file)
            if not (video.size and video.is_one_picture()) or self.settings.live:
                return video
            from streampipe.decode.images.reading import can_decode

            file = video.origin.file or download(self.label, self.location, network)
            if not can_decode(file.read(0, HEAD_BYTES)):  # such as TGA or EXR, which FFmpeg reads
                return video
            video.close()
        return ImageSource(self.name, self.settings, (file.path or file,), shard=self.shard)

    def is_live(self, video: "Demuxer", clock: Clock) -> bool:
        """The one place that tells a camera from a file: by the user's word, or else by what it turns out to be."""
        from streampipe.sources.pipes import looks_live

        if self.is_camera or self.is_replayed:
            return True
        if self.settings.live is not None:
            return self.settings.live
        return (isinstance(self.location, str) or not self.is_stored) and looks_live(video, clock)

    @property
    def is_replayed(self) -> bool:
        """Whether it is a file that the user wants played as a camera."""
        return self.is_stored and bool(self.settings.loop or self.settings.live)

    @property
    def reconnects(self) -> bool:
        """Whether it is opened again when it ends while live."""
        return not self.is_replayed

    def start(self, context: SourceContext, state: SourceState) -> None:
        """What may be live cannot wait for its turn, so it is opened at once on a thread of its own."""
        if self.is_stored and not self.is_replayed:
            return super().start(context, state)
        from streampipe.sources.camera.connection import Camera

        Camera(context, self, state).start()

    def read(self, turn: Turn) -> None:
        if not isinstance(self.location, Path):
            turn.context.supervisor.workers.set_patience(NETWORK_PATIENCE_S)
        network = turn.context.supervisor.watch(self.new_network(turn.context.options))
        opened = self.open_video_or_image(network)
        if not isinstance(opened, ImageSource) and self.is_live(opened, turn.context.clock):
            from streampipe.sources.camera.connection import Camera

            Camera(turn.context, self, turn.state).start((opened, network))
        else:
            self.read_opened(opened, turn)

    def read_opened(self, opened: "Demuxer | ImageSource", turn: Turn) -> None:
        from streampipe.sources.file.reader import read_file

        if not isinstance(self.location, Path) or not self.is_stored:
            turn.context.supervisor.workers.set_patience(NETWORK_PATIENCE_S)
        if isinstance(opened, ImageSource):
            if turn.context.cache:  # which would look for a video's frames in it
                turn.context.cache.give_up(turn.state)
            opened.read(turn)
        else:
            read_file(self, opened, turn, self._settled(opened, turn.context.options))

    def _settled(self, video: "Demuxer", options: Options) -> frozenset[int] | None:
        """The frames that ``tolerance_s`` leads to, if it applies."""
        from streampipe.sources.file.safety import why_plain

        if not (options.tolerance_s and self.settings.fps) or self.wanted or why_plain(video):
            return None
        return frozenset(self.chosen(options).indices)

    def listing(self, *, trusts_index: bool = True) -> "Listing":
        """That of a file on disk is kept for as long as the file stays the same."""
        if isinstance(path := self.location, Path) and trusts_index:
            state = self.explained(path.stat)
            return _kept_listing(VideoFile(self.name, self.settings), state.st_ino, state.st_size, state.st_mtime_ns)
        return _listing_of(self, trusts_index)

    def chosen(self, options: Options) -> Chosen:
        from streampipe.sources.file.numbering import Selection
        from streampipe.sources.file.tolerance import cheapest_near

        listing, fps = self.listing(), self.settings.fps
        rows = listing.rows_chosen(Selection(fps, options.start, options.end))
        if fps and options.tolerance_s and len(rows):
            first, last = listing.rows_chosen(Selection(None, options.start, options.end))[[0, -1]]
            moved = cheapest_near(
                listing, rows.tolist(), listing.times_s[rows].tolist(), options.tolerance_s, self.open
            )
            rows[:] = [new if first <= new <= last else old for old, new in zip(rows, moved, strict=True)]
        interval_s = max(listing.rate.interval_s, 1 / fps if fps else 0)
        return Chosen(listing.indices[rows].tolist(), listing.times_s[rows].tolist(), interval_s, listing)

    def probe(self, options: Options) -> dict[str, Any]:
        from streampipe.sources.probing import probe_video

        return probe_video(self, options)


def _listing_of(source: VideoSource, trusts_index: bool) -> "Listing":
    from streampipe.sources.file.listing import list_frames

    with contextlib.closing(source.open()) as video:
        return list_frames(video, trusts_index=trusts_index)


@lru_cache(maxsize=4096)
def _kept_listing(source: VideoSource, *_file_state: int) -> "Listing":
    return _listing_of(source, True)


class VideoFile(VideoSource):
    """A path, a file object, or a web address that is named like a file."""

    is_cacheable = True

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        location = settings.location
        if hasattr(location, "read") or (isinstance(location, Path) and location.is_file()):
            return [cls(location.name if isinstance(location, Path) else Path(shown(location)).name, settings)]
        if isinstance(location, str) and urls.scheme_of(location) in urls.WEB_SCHEMES and not settings.live:
            is_file = (
                Path(urls.path_of(location)).suffix.lower() in (VIDEO_SUFFIXES | IMAGE_SUFFIXES) - _CAMERAS_USE_TOO
            )
            return [cls(shown(location), settings)] if is_file else []
        return []

    def attach(self, context: SourceContext, state: SourceState) -> None:
        state.open_video = self.open if context.options.record else None

    def open_contents(self, network: "Network") -> Any:
        from streampipe.decode.opening import download
        from streampipe.sources.pipes import readable

        if not isinstance(self.location, str):
            return self.explained(lambda: readable(self.label, self.location))
        if Path(urls.path_of(self.location)).suffix.lower() in IMAGE_SUFFIXES:
            return download(self.label, self.location, network)
        return super().open_contents(network)

    def picture_at(self, index: int, options: Options) -> Picture:
        from streampipe.sources.file.redecoding import decode_at

        with contextlib.closing(self.open()) as video:
            return decode_at(video, index, options)

    def whole_bytes(self) -> int:
        return os.path.getsize(self.location) if isinstance(self.location, Path) else 0

    def cut(self, options: Options, sizes: list[int], is_enough: Callable[[int, int], bool]) -> list[Any]:
        """What cannot be opened stays whole, to fail where it is read."""
        from streampipe.sources.file.numbering import Selection
        from streampipe.sources.file.shards import cut_video

        with contextlib.suppress(SourceError), contextlib.closing(self.open()) as video:
            return cut_video(video, Selection(self.settings.fps, options.start, options.end), is_enough)
        return []


class CameraSource(VideoSource):
    """A local camera, or an address whose protocol only cameras use."""

    is_stored, is_camera = False, True

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        location = settings.location
        if isinstance(location, int):
            return [cls(f"camera {location}", settings)]
        is_device = isinstance(location, Path) and str(location).startswith(("/dev/video", "/dev/v4l/"))
        is_address = isinstance(location, str) and urls.scheme_of(location) in urls.CAMERA_SCHEMES
        return [cls(shown(location), settings)] if is_device or is_address else []


class WebStream(VideoSource):
    """A web address that names no file."""

    is_stored = False

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        is_web = isinstance(settings.location, str) and urls.scheme_of(settings.location) in urls.WEB_SCHEMES
        return [cls(shown(settings.location), settings)] if is_web else []


class PipeStream(VideoSource):
    """Standard input, or a named pipe."""

    is_stored = False

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        if isinstance(path := settings.location, Path):
            return [cls(path.name, settings)] if path.exists() else []
        return [cls("stdin", settings)] if path == "-" else []

    @property
    def reconnects(self) -> bool:
        return False

    def open_contents(self, network: "Network") -> Any:
        from streampipe.sources.pipes import open_pipe, readable

        return self.explained(lambda: readable(self.label, open_pipe(self.label, self.location)))
