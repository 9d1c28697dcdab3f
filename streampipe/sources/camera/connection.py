"""A camera's connection: one thread keeps its socket drained, whatever else is behind, and reconnects."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from streampipe.decode.container import Demuxer, open_video
from streampipe.errors import SourceError
from streampipe.runtime.state import SourceState
from streampipe.sources import pipes
from streampipe.sources.camera.decoding import LiveDecoding, Received, Session
from streampipe.sources.camera.pacing import TimedPacket, as_they_come, at_their_pace
from streampipe.sources.context import SourceContext
from streampipe.sources.resolve import ResolvedSource

_RETRY_S = 0.1, 2.0  # the first and the longest
_PASSWORD_RETRY_S = 15.0  # Cameras lock an account that keeps failing.
_ONE_CORE_PIXELS = 2560 * 1440


class Camera:
    def __init__(
        self,
        context: SourceContext,
        entry: ResolvedSource,
        state: SourceState,
        on_file: Callable[[ResolvedSource, SourceState, Demuxer], None],
    ) -> None:
        """``on_file`` takes over a stream that turns out to be a file."""
        self.decoding = LiveDecoding(context, entry, state)
        self.cause = f"{entry.label}: timed out"  # why it is not connected
        self.ever_connected = False
        self._context, self._entry, self._state, self._on_file = context, entry, state, on_file
        self._meter, self._clock = context.meter, context.meter.clock
        self._is_file = entry.kind == "video" and bool(entry.source.loop or entry.source.live)
        self.reconnects = not (entry.is_pipe or self._is_file)
        self._serial = self._connections = 0

    def start(self, opened: Demuxer | None = None) -> None:
        self._meter.activate(self._state)
        self._context.supervisor.start("camera", partial(self._keep_connected, opened), blocks_on_network=True)
        self._context.supervisor.start("decode", self.decoding.run)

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
                is_news, self.cause = str(error) != self.cause, str(error)
                if not self.reconnects:
                    self._meter.fail(self._state, self.cause)
                elif is_news:
                    self._meter.announce("unreachable", self._state, f"cannot connect to {self.cause}")
            if not self.reconnects:
                break
            wait_s = min(max((self._clock.now() - down_since_s) / 20, _RETRY_S[0]), _RETRY_S[1])
            self._context.supervisor.pause(_PASSWORD_RETRY_S if "wrong password" in self.cause else wait_s)
        self.decoding.packets.close()

    def _open(self) -> Demuxer | None:
        """None if it is a file, and was handed over."""
        entry = self._entry
        video = open_video(entry, pipes.open_pipe(entry) if entry.is_pipe else None)
        if entry.kind != "stream" or self.ever_connected:
            return video
        self.ever_connected = True
        if pipes.is_live(video, entry.source.live, self._clock):
            return video
        self._on_file(entry, self._state, video)
        return None

    def _arrivals(self, video: Demuxer) -> Iterator[TimedPacket]:
        if self._is_file or video.format == "hls":
            reopen = partial(open_video, self._entry) if self._is_file and self._entry.source.loop else None
            return at_their_pace(video, self._clock, self._context.supervisor, reopen)
        return as_they_come(video, self._clock, self._context.supervisor)

    def _read(self, video: Demuxer) -> None:
        """Until the connection ends."""
        state, decoding = self._state, self.decoding
        threads = min(self._context.cores, 4) if video.pixels > _ONE_CORE_PIXELS else 1
        session = Session(
            video.template, threads, video.declared_interval_s, has_lag=not self._is_file and video.format != "hls"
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
        state.connected = self.ever_connected = True
        self._meter.announce("connected", state, f"connected to {self._entry.label}")

    def _disconnected(self, video: Demuxer, session: Session) -> None:
        state, was_connected = self._state, self._state.connected
        if video.format == "hls" and not (video.read_error or session.undecodable):
            self.reconnects = False  # Its playlist said that it is over.
        if self.reconnects and video.parses:
            session.cut_off = self._serial  # A parser passes on whatever part of a frame it had when the line broke.
        self.decoding.packets.put_anyway(None, 0)
        state.connected = False
        cause = "its video cannot be decoded" if session.undecodable else video.read_error or "the stream ended"
        self.cause = f"{self._entry.label}: {cause}"
        if session.undecodable and not self.reconnects:
            self._meter.fail(state, self.cause)
        elif was_connected and self.reconnects and not state.removed:
            self._meter.announce("lost", state, f"lost {self.cause}")
