"""Choosing what reads a camera, each time that it is connected to."""

from streampipe.decode.container import Demuxer
from streampipe.decode.hls import HlsClient
from streampipe.decode.network import Network
from streampipe.decode.web import WebClient
from streampipe.options import urls
from streampipe.runtime.clock import Clock
from streampipe.sources.camera.demuxed import DemuxedStream
from streampipe.sources.camera.http_pictures import HttpPictures, is_mjpeg, is_snapshot
from streampipe.sources.camera.rtsp.session import SetupFailed, Unsupported
from streampipe.sources.camera.rtsp.stream import RtspStream
from streampipe.sources.camera.stream import LiveStream
from streampipe.sources.images import ImageSource
from streampipe.sources.video import VideoSource, WebStream
from streampipe.sources.web import Body, contents_of, first_answer


class Opener:
    """Remembers what a source's earlier connections showed."""

    def __init__(self, source: VideoSource, clock: Clock) -> None:
        self.is_known_live = source.is_camera or source.is_replayed
        self._source, self._clock = source, clock
        self._own_rtsp: RtspStream | None = None  # the latest session that we set up ourselves
        self._hls: HlsClient | None = None

    def open(self, network: Network) -> LiveStream | Demuxer | ImageSource:
        """A ``LiveStream``, unless it turns out to be a file."""
        source = self._source
        is_rtsp = isinstance(source.location, str) and urls.scheme_of(source.location) in ("rtsp", "rtsps")
        if is_rtsp and (stream := source.explained(lambda: self._open_rtsp(network))):
            return stream
        contents = source.explained(lambda: self._open_web(network)) if isinstance(source, WebStream) else None
        if isinstance(contents, LiveStream):
            self.is_known_live = True
            return contents
        opened = source.open(network, contents) if self.is_known_live else source.open_video_or_image(network, contents)
        if isinstance(opened, ImageSource) or not (self.is_known_live or source.is_live(opened, self._clock)):
            return opened
        self.is_known_live, self._hls = True, opened.origin.hls
        if isinstance(contents, Body) and source.settings.live is None:
            return DemuxedStream(opened, source, network, self._clock, contents.was_finite)
        return DemuxedStream(opened, source, network, self._clock)

    def _open_rtsp(self, network: Network) -> RtspStream | None:
        """None if FFmpeg should try. It sees fewer losses, so it is not asked after a failure that may pass."""
        source, earlier = self._source, self._own_rtsp
        if source.settings.rtsp_client == "ffmpeg" or (earlier and earlier.is_beyond_us):
            return None
        for _ in range(2):
            try:
                self._own_rtsp = RtspStream(source.label, source.settings, network, self._clock)
                return self._own_rtsp
            except Unsupported:
                break
            except SetupFailed:
                if earlier:
                    raise
        return None

    def _open_web(self, network: Network) -> object:
        source, settings = self._source, self._source.settings
        transfer = first_answer(client := WebClient(source.location, network))
        if (
            transfer
            and settings.live is not False
            and (is_mjpeg(transfer) or (settings.live and is_snapshot(transfer)))
        ):
            return HttpPictures(source.label, client, transfer, settings.fps, self._clock)
        resume_at = self._hls.next_number if self._hls else None
        return contents_of(source.label, source.location, client, transfer, settings.video_stream, resume_at)
