"""A camera's connection: one thread keeps its socket drained, whatever else is behind, and reconnects."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from streampipe.decode.container import Demuxer
from streampipe.errors import SourceError
from streampipe.runtime.state import SourceState
from streampipe.runtime.threads import DECODER_PATIENCE_S, NETWORK_PATIENCE_S
from streampipe.sources.camera.decoding import LiveDecoding, Received, Session
from streampipe.sources.camera.pacing import TimedPacket, as_they_come, at_their_pace
from streampipe.sources.context import SourceContext

if TYPE_CHECKING:
    from streampipe.sources.video import VideoSource

_RETRY_S = 0.1, 2.0  # the first and the longest
_PASSWORD_RETRY_S = 15.0  # Cameras lock an account that keeps failing.
_ONE_CORE_PIXELS = 2560 * 1440


def decoder_threads(video: Demuxer, cores: int) -> int:
    """Each frame thread adds a frame of delay, so there are several only where one core could not keep up."""
    return min(cores, 4) if video.pixels > _ONE_CORE_PIXELS else 1


class Camera:
    def __init__(self, context: SourceContext, source: "VideoSource", state: SourceState) -> None:
        self._decoding = LiveDecoding(context, source.settings, state)
        self._context, self._source, self._state = context, source, state
        self._meter, self._clock = context.meter, context.clock
        self._reconnects = source.reconnects
        self._serial = self._connections = 0
        self._is_known_live = False
        self._set_cause("timed out")

    def start(self, opened: Demuxer | None = None) -> None:
        """``opened`` is a video that is known to be live."""
        self._is_known_live = opened is not None
        workers = self._context.supervisor.workers
        workers.start("camera", partial(self._keep_connected, opened), NETWORK_PATIENCE_S)
        workers.start("decode", self._decoding.run, DECODER_PATIENCE_S)

    def _set_cause(self, cause: str) -> None:
        self._cause = f"{self._source.label}: {cause}"
        self._state.unreached = self._cause if self._reconnects else None

    def _keep_connected(self, video: Demuxer | None) -> None:
        down_since_s = self._clock.now()
        while not self._state.removed:
            try:
                if (video := video or self._open()) is None:
                    break
                try:
                    self._read(video)
                finally:
                    video.close()
                    video = None
                down_since_s = self._clock.now()
            except SourceError as error:
                self._could_not_connect(str(error))
            if not self._reconnects:
                break
            wait_s = min(max((self._clock.now() - down_since_s) / 20, _RETRY_S[0]), _RETRY_S[1])
            self._context.supervisor.pause(_PASSWORD_RETRY_S if "wrong password" in self._cause else wait_s)
        self._decoding.packets.close()

    def _could_not_connect(self, message: str) -> None:
        is_news = message != self._cause
        self._set_cause(message.removeprefix(f"{self._source.label}: "))
        if not self._reconnects:
            self._meter.fail(self._state, message)
        elif is_news:
            self._meter.announce("unreachable", self._state, f"cannot connect to {message}")

    def _open(self) -> Demuxer | None:
        """None if it turns out to be a file, which a playlist then takes over."""
        source, state = self._source, self._state
        if self._is_known_live:
            return source.open()
        opened = source.open_video_or_image()
        state.ever_connected |= not source.is_camera  # Watching how its packets arrive takes a while.
        if isinstance(opened, Demuxer) and source.is_live(opened, self._clock):
            self._is_known_live = True
            return opened
        state.live, state.timed = False, self._context.options.realtime
        self._context.registry.enqueue(state, partial(source.read_opened, opened), apart=True)
        return None

    def _arrivals(self, video: Demuxer) -> Iterator[TimedPacket]:
        if self._source.is_replayed or video.format == "hls":
            reopen = self._source.open if self._source.is_replayed and self._source.settings.loop else None
            return at_their_pace(video, self._clock, self._context.supervisor, reopen)
        return as_they_come(video, self._clock, self._context.supervisor)

    def _read(self, video: Demuxer) -> None:
        """Until the connection ends."""
        state, decoding = self._state, self._decoding
        threads = decoder_threads(video, self._context.cores)
        session = Session(
            video.template,
            threads,
            video.declared_interval_s,
            has_lag=not self._source.is_replayed and video.format != "hls",
        )
        joined, lost, latest_s = False, False, -math.inf
        for packet, pts_s, arrival_s in self._arrivals(video):
            self._context.supervisor.check()
            if state.removed or session.undecodable:
                break
            if not state.connected:
                self._connected()
            info = video.bitstream.classify(packet)
            joined = joined or info.key
            if not joined:  # Pictures before the first keyframe cannot be shown, and are not counted.
                continue
            if packet.is_discard:
                info = info._replace(picture=False)
            has_gap = pts_s is None or pts_s - latest_s > 1.5 * session.interval_s
            lost = lost or packet.is_corrupt or (info.missing > 0 and has_gap)
            latest_s = latest_s if pts_s is None else pts_s
            self._serial += 1
            self._meter.read(state, info.picture)
            preamble = video.bitstream.preamble() if info.key else b""
            if info.key:
                session.latest_key = self._serial
                video.note_keyframe(packet, preamble)
            received = Received(packet, info, self._serial, pts_s, arrival_s, lost, preamble, session)
            if lost := not decoding.packets.offer(received, packet.size):
                self._meter.drop(state, "stale", info.picture)
        self._disconnected(video, session)

    def _connected(self) -> None:
        state = self._state
        state.reconnects, self._connections = self._connections, self._connections + 1
        state.connected = state.ever_connected = True
        self._meter.announce("connected", state, f"connected to {self._source.label}")

    def _disconnected(self, video: Demuxer, session: Session) -> None:
        state, was_connected = self._state, self._state.connected
        if video.format == "hls" and not (video.read_error or session.undecodable):
            self._reconnects = False  # Its playlist said that it is over.
        if self._reconnects and video.parses:
            session.cut_off = self._serial  # A parser passes on whatever part of a frame it had when the line broke.
        self._decoding.packets.put_anyway(None, 0)
        state.connected = False
        cause = "its video cannot be decoded" if session.undecodable else video.read_error or "the stream ended"
        self._set_cause(cause)
        if session.undecodable and not self._reconnects:
            self._meter.fail(state, self._cause)
        elif was_connected and self._reconnects and not state.removed:
            self._meter.announce("lost", state, f"lost {self._cause}")
