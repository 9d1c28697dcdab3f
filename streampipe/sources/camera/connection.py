"""A camera's connection: one thread keeps its socket drained, whatever else is behind, and reconnects."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from streampipe.decode.container import Video, open_video
from streampipe.errors import SourceError
from streampipe.runtime.state import Track
from streampipe.sources import pipes
from streampipe.sources.camera.decoding import LiveDecoding, Received, Session
from streampipe.sources.camera.pacing import Arrival, as_they_come, at_their_pace
from streampipe.sources.context import Rig
from streampipe.sources.resolve import Entry

_RETRY_S = 0.1, 2.0  # the first and the longest
_PASSWORD_RETRY_S = 15.0  # Cameras lock an account that keeps failing.
_ONE_CORE_PIXELS = 2560 * 1440


class Camera:
    def __init__(self, rig: Rig, entry: Entry, track: Track, on_file: Callable[[Entry, Track, Video], None]) -> None:
        """``on_file`` takes over a stream that turns out to be a file."""
        self.decoding = LiveDecoding(rig, entry, track)
        self.cause = f"{entry.label}: timed out"  # why it is not connected
        self.ever_connected = False
        self._rig, self._entry, self._track, self._on_file = rig, entry, track, on_file
        self._meter, self._clock = rig.meter, rig.meter.clock
        self._is_file = entry.kind == "video" and bool(entry.source.loop or entry.source.live)
        self.reconnects = not (entry.is_pipe or self._is_file)
        self._serial = self._connections = 0

    def start(self, opened: Video | None = None) -> None:
        self._meter.activate(self._track)
        self._rig.supervisor.start("camera", partial(self._keep_connected, opened), blocks_on_network=True)
        self._rig.supervisor.start("decode", self.decoding.run)

    def _keep_connected(self, video: Video | None) -> None:
        down_since_s = self._clock.now()
        while not self._track.removed:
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
                    self._meter.fail(self._track, self.cause)
                elif is_news:
                    self._meter.announce("unreachable", self._track, f"cannot connect to {self.cause}")
            if not self.reconnects:
                break
            wait_s = min(max((self._clock.now() - down_since_s) / 20, _RETRY_S[0]), _RETRY_S[1])
            self._rig.supervisor.pause(_PASSWORD_RETRY_S if "wrong password" in self.cause else wait_s)
        self.decoding.packets.close()

    def _open(self) -> Video | None:
        """None if it is a file, and was handed over."""
        entry = self._entry
        video = open_video(entry, pipes.open_pipe(entry) if entry.is_pipe else None)
        if entry.kind != "stream" or self.ever_connected:
            return video
        self.ever_connected = True
        if pipes.is_live(video, entry.source.live, self._clock):
            return video
        self._on_file(entry, self._track, video)
        return None

    def _arrivals(self, video: Video) -> Iterator[Arrival]:
        if self._is_file or video.format == "hls":
            reopen = partial(open_video, self._entry) if self._is_file and self._entry.source.loop else None
            return at_their_pace(video, self._clock, self._rig.supervisor, reopen)
        return as_they_come(video, self._clock, self._rig.supervisor)

    def _read(self, video: Video) -> None:
        """Until the connection ends."""
        track, decoding = self._track, self.decoding
        threads = min(self._rig.cores, 4) if video.pixels > _ONE_CORE_PIXELS else 1
        session = Session(
            video.template, threads, video.declared_interval_s, has_lag=not self._is_file and video.format != "hls"
        )
        joined, lost, latest_s = False, False, -math.inf
        for packet, stamp_s, arrival_s in self._arrivals(video):
            self._rig.supervisor.check()
            if track.removed or session.undecodable:
                break
            if not track.connected:
                self._connected()
            kind = video.bitstream.classify(packet)
            joined = joined or kind.key
            if not joined:  # Pictures before the first keyframe cannot be shown, and are not counted.
                continue
            if packet.is_discard:
                kind = kind._replace(picture=False)
            has_gap = stamp_s is None or stamp_s - latest_s > 1.5 * session.interval_s
            lost = lost or packet.is_corrupt or (kind.missing > 0 and has_gap)
            latest_s = latest_s if stamp_s is None else stamp_s
            self._serial += 1
            self._meter.read(track, kind.picture)
            preamble = video.bitstream.preamble() if kind.key else b""
            if kind.key:
                session.latest_key = self._serial
                video.note_keyframe(packet, preamble)
            received = Received(packet, kind, self._serial, stamp_s, arrival_s, lost, preamble, session)
            if lost := not decoding.packets.offer(received, packet.size):
                self._meter.drop(track, "stale", kind.picture)
        self._disconnected(video, session)

    def _connected(self) -> None:
        track = self._track
        track.reconnects, self._connections = self._connections, self._connections + 1
        track.connected = self.ever_connected = True
        self._meter.announce("connected", track, f"connected to {self._entry.label}")

    def _disconnected(self, video: Video, session: Session) -> None:
        track, was_connected = self._track, self._track.connected
        if video.format == "hls" and not (video.read_error or session.undecodable):
            self.reconnects = False  # Its playlist said that it is over.
        if self.reconnects and video.parses:
            session.cut_off = self._serial  # A parser passes on whatever part of a frame it had when the line broke.
        self.decoding.packets.put_anyway(None, 0)
        track.connected = False
        cause = "its video cannot be decoded" if session.undecodable else video.read_error or "the stream ended"
        self.cause = f"{self._entry.label}: {cause}"
        if session.undecodable and not self.reconnects:
            self._meter.fail(track, self.cause)
        elif was_connected and self.reconnects and not track.removed:
            self._meter.announce("lost", track, f"lost {self.cause}")
