"""A camera whose frames FFmpeg takes out of a container: MPEG-TS, RTMP, HLS, a device, a pipe or a replayed file."""

from collections.abc import Callable, Iterator
from typing import Any

from streampipe.decode.container import Demuxer
from streampipe.decode.network import Network
from streampipe.options import urls
from streampipe.runtime.clock import Clock
from streampipe.sources.camera.pacing import at_their_pace
from streampipe.sources.camera.stream import Arrival, Description, LiveStream
from streampipe.sources.video import VideoSource

_PARSED = ("mpegts", "hls", "rtsp", "rtp", "h264", "hevc")  # FFmpeg finds a frame's end where the next one begins.
_OVER_RTP = ("rtsp", "rtp", "sdp")  # FFmpeg keeps the sequence numbers to itself.
_HLS_QUIET_S = 10.0


class DemuxedStream(LiveStream):
    def __init__(
        self,
        video: Demuxer,
        source: VideoSource,
        network: Network,
        clock: Clock,
        was_finite: Callable[[], bool] = lambda: False,
    ) -> None:
        """``was_finite`` is asked when the stream has ended without an error."""
        self._video, self._source, self._network, self._clock = video, source, network, clock
        self._was_finite = was_finite
        self._description = Description(video.template, video.pixels, video.declared_interval_s)
        self.label, self.format, self.codec, self.bitstream = video.label, video.format, video.codec, video.bitstream
        self.reader = "streampipe" if video.feed else "ffmpeg"
        self.has_lag = not source.is_replayed and video.format != "hls"
        is_udp = isinstance(source.location, str) and urls.scheme_of(source.location) == "udp"
        self.shows_loss = not is_udp and video.format not in _OVER_RTP
        if video.origin.hls:
            self.quiet_s = max(_HLS_QUIET_S, 3 * video.origin.hls.playlist.target_s)
        video.pause = network.pause

    def describe(self, first: bytes) -> Description:
        return self._description

    def close(self) -> None:
        self._video.close()

    def arrivals(self) -> Iterator[Arrival]:
        video, source = self._video, self._source
        if self.has_lag:
            timed = ((packet, video.pts_s(packet.pts), self._clock.now()) for packet in self._packets(video))
        else:
            reopen = source.open if source.is_replayed and source.settings.loop else None
            timed = at_their_pace(video, self._packets, self._clock, self._network.pause, reopen)  # type: ignore[assignment]
        for packet, pts_s, arrival_s in timed:
            yield Arrival(packet, pts_s, arrival_s)
        self.read_error = video.read_error

    def _packets(self, video: Demuxer) -> Iterator[Any]:
        """With every one marked that may be damaged."""
        is_parsed, follows_damage, packet = video.format in _PARSED, False, None
        while (following := video.read()) is not None:
            # The parser puts a loss's mark on the frame that it lets out then, which is the one before the loss.
            packet, is_marked = following, following.is_corrupt
            packet.is_corrupt, follows_damage = is_marked or follows_damage, is_marked and is_parsed
            if video.feed and video.feed.has_ended and self._is_last(video):
                packet.is_corrupt |= self._has_broken_off()
                yield packet
                return
            yield packet
        if packet is not None and self._has_broken_off():
            packet.is_corrupt = True  # It has been passed on, but decoding it takes longer than this did.

    @staticmethod
    def _is_last(video: Demuxer) -> bool:
        if (following := video.read()) is not None:
            video.unread([following])
        return following is None

    def _has_broken_off(self) -> bool:
        """At the end: whether the last packet may be only the part of a frame that had come by then."""
        video = self._video
        is_whole = video.feed is not None and video.feed.error is None
        self.is_over = is_whole and (video.format == "hls" or self._was_finite())
        return self._source.reconnects and video.format in _PARSED and video.format != "hls" and not self.is_over
