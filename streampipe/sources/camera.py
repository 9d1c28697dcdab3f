"""A camera: one thread keeps its socket drained and reconnects, another decodes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from streampipe.errors import SourceError
from streampipe.runtime.channel import Channel
from streampipe.runtime.item import Track
from streampipe.sources import pipes
from streampipe.sources.arrivals import Lag
from streampipe.sources.bitstream import Kind
from streampipe.sources.container import CodecTemplate, Video, open_video
from streampipe.sources.decoder import Decoded, Decoder
from streampipe.sources.live import LiveOutlet
from streampipe.sources.rig import Rig
from streampipe.sources.spec import Entry

_QUEUE_BYTES = 64 << 20
_GRACE = 0.75  # of a frame interval; see ``Newest``
_HOPELESS_S = 1.0  # A decoder this far behind stops until the next keyframe.
_MOST_HELD = 24  # packets that a decoder could be holding back
_RETRY_S = 0.1, 2.0  # the first and the longest
_PASSWORD_RETRY_S = 15.0  # Cameras lock an account that keeps failing.
_ONE_CORE_PIXELS = 2560 * 1440
_FAILED_GROUPS = 3  # keyframes in a row that gave no picture: the codec has changed under us


class _Packet(NamedTuple):
    packet: Any
    kind: Kind
    serial: int
    stamp_s: float | None
    arrival_s: float
    lag_s: float
    after_loss: bool
    template: CodecTemplate
    preamble: bytes


class Camera:
    def __init__(self, rig: Rig, entry: Entry, track: Track, on_file: Callable[[Entry, Track, Video], None]) -> None:
        """``on_file`` takes over a stream that turns out to be a file."""
        self.outlet = LiveOutlet(rig, entry, track, grace=_GRACE)
        self.cause = f"{entry.label}: timed out"  # why it is not connected
        self.ever_connected = False
        self._rig, self._entry, self._track, self._on_file = rig, entry, track, on_file
        self._meter, self._clock = rig.meter, rig.meter.clock
        self._packets: Channel[_Packet | None] = rig.supervisor.watch(Channel(_QUEUE_BYTES))
        self.is_pipe = entry.kind == "stream" and "://" not in str(entry.location)
        self._serial = self._latest_key = self._last_of_connection = 0
        self._failed_groups = 0
        self._decoder: Decoder | None = None
        self._pending: dict[int, _Packet] = {}
        self._complete_s = 0.0
        self._has_ended = self._past_first_group = False

    def start(self, opened: Video | None = None) -> None:
        self._meter.activate(self._track)
        self._rig.supervisor.start("camera", partial(self._keep_connected, opened), blocks_on_network=True)
        self._rig.supervisor.start("decode", self._decode)

    def _keep_connected(self, video: Video | None) -> None:
        down_since_s = self._clock.now()
        while not self._track.removed:
            try:
                video = video or self._open()
                if video is None:
                    break
                try:
                    self._read(video)
                finally:
                    video.close()
                    video = None
                down_since_s = self._clock.now()
            except SourceError as error:
                self.cause = str(error)
                if self.is_pipe:
                    self._meter.fail(self._track, self.cause)
            if self.is_pipe or self._has_ended:
                break
            wait_s = min(max((self._clock.now() - down_since_s) / 20, _RETRY_S[0]), _RETRY_S[1])
            self._rig.supervisor.stopping.wait(_PASSWORD_RETRY_S if "wrong password" in self.cause else wait_s)
            self._rig.supervisor.check()
        self._packets.close()

    def _open(self) -> Video | None:
        """None if it is a file, and was handed over."""
        video = open_video(self._entry, pipes.open_pipe(self._entry) if self.is_pipe else None)
        if self._entry.kind == "camera" or self.ever_connected:
            return video
        self.ever_connected = True
        if pipes.is_live(video, self._entry.source.live, self._clock):
            return video
        self._on_file(self._entry, self._track, video)
        return None

    def _read(self, video: Video) -> None:
        """Until the connection ends."""
        track, lag, joined, lost = self._track, Lag(), False, False
        latest_s, epoch_s = -math.inf, None
        self._failed_groups = 0
        while not track.removed and self._failed_groups < _FAILED_GROUPS and (packet := video.read()) is not None:
            self._rig.supervisor.check()
            kind, stamp_s = video.bitstream.classify(packet), video.stamp_s(packet.pts)
            if video.format == "hls" and stamp_s is not None:
                epoch_s = self._pace(stamp_s, epoch_s)
            arrival_s = self._clock.now()
            if not track.connected:
                self._connected(video)
            joined = joined or kind.key
            if not joined:  # Pictures before the first keyframe cannot be shown, and are not counted.
                continue
            has_gap = stamp_s is None or stamp_s - latest_s > 1.5 * self.outlet.rate.interval_s
            lost = lost or packet.is_corrupt or (kind.missing > 0 and has_gap)
            latest_s = latest_s if stamp_s is None else stamp_s
            self._serial += 1
            self._meter.read(track, kind.picture)
            preamble = video.bitstream.preamble() if kind.key else b""
            entry = _Packet(
                packet,
                kind,
                self._serial,
                stamp_s,
                arrival_s,
                lag.of(arrival_s, stamp_s),
                lost,
                video.template,
                preamble,
            )
            if kind.key:
                self._latest_key = self._serial
            lost = not self._packets.offer(entry, packet.size)
            self._meter.drop(track, "stale", lost and kind.picture)
        # The demuxer passes on whatever part of a frame it had when a connection broke.
        self._has_ended = (
            video.format == "hls"
            and not video.read_error
            and not track.removed
            and self._failed_groups < _FAILED_GROUPS
        )
        if not self.is_pipe and not self._has_ended:
            self._last_of_connection = self._serial
        self._packets.put_anyway(None, 0)
        cause = (
            "its video cannot be decoded"
            if self._failed_groups >= _FAILED_GROUPS
            else video.read_error or "the stream ended"
        )
        self.cause = f"{self._entry.label}: {cause}"
        if track.connected and not track.removed and not self.is_pipe:
            self._meter.announce("lost", track, f"lost {self.cause}")
        track.connected = False

    def _pace(self, stamp_s: float, epoch_s: float | None) -> float:
        """HLS comes seconds at a time. Playing it out evenly keeps all but a segment's last frame from being stale."""
        now_s = self._clock.now()
        if epoch_s is None or not -0.5 < epoch_s + stamp_s - now_s < 1:
            epoch_s = now_s - stamp_s
        self._rig.supervisor.stopping.wait(max(epoch_s + stamp_s - now_s, 0))
        return epoch_s

    def _connected(self, video: Video) -> None:
        track = self._track
        track.reconnects += self._serial > 0
        track.connected = self.ever_connected = True
        self._declared_interval_s = video.declared_interval_s
        self._threads = min(self._rig.cores, 4) if video.pixels > _ONE_CORE_PIXELS else 1
        self._meter.announce("connected", track, f"connected to {self._entry.label}")

    def _decode(self) -> None:
        for entry in self._packets:
            if entry is None:
                self._drain()
                continue
            if not self._decoder or self._decoder.template is not entry.template:
                self._decoder = self._rig.decoders.make(entry.template, self._threads, None, strict=True)
                self.outlet.restart(self._declared_interval_s)
            self._feed(entry, self._decoder)
        self.outlet.inlet.close()
        if self._track.live:
            self._meter.activate(self._track, False)

    def _feed(self, entry: _Packet, decoder: Decoder) -> None:
        gate = self.outlet.gate
        reason = gate.refuses(entry.kind, *self._lateness(entry))
        if not reason and entry.after_loss and (entry.packet.is_corrupt or not entry.kind.key):
            reason = gate.skipping = "corrupt"
        if reason or (entry.kind.leading and not self._past_first_group):
            if gate.skipping:
                self._drain()
            if entry.kind.picture:
                self.outlet.skip(reason or "stale")
            return
        if entry.kind.key:
            self._past_first_group = not decoder.fresh
            self._failed_groups += 1
        if entry.kind.picture:
            self._pending[entry.serial] = entry
        entry.packet.pts, entry.packet.dts = entry.serial, None
        self._pass_on(decoder.feed(entry.packet, entry.preamble), decoder)
        if gate.skipping:
            self._drain()
        while len(self._pending) > _MOST_HELD:
            del self._pending[next(iter(self._pending))]
            self.outlet.skip("corrupt")

    def _lateness(self, entry: _Packet) -> tuple[str | None, bool]:
        """Judged by the wait for this decoder alone: skipping does nothing about a delay upstream."""
        wait_s, limits = self._clock.now() - entry.arrival_s, self._meter.budgets.explicit
        allowed = [limits[stage] for stage in ("decode", "total") if stage in limits]
        dropping = [limit.seconds for limit in allowed if limit.action == "drop"]
        patience_s = (
            min(dropping) if dropping else max([3 * self.outlet.rate.interval_s, *(limit.seconds for limit in allowed)])
        )
        if wait_s <= patience_s:
            return None, False
        return "budget" if dropping else "stale", self._latest_key > entry.serial or wait_s > _HOPELESS_S

    def _drain(self) -> None:
        if self._decoder:
            self._pass_on(self._decoder.drain(), self._decoder)
            self._decoder.errors = 0
        for _ in self._pending:
            self.outlet.skip("corrupt")
        self._pending.clear()

    def _pass_on(self, frames: list[Decoded], decoder: Decoder) -> None:
        """After any damage, every frame up to the next keyframe would show it."""
        gate = self.outlet.gate
        if decoder.errors or any(decoded.damaged for decoded in frames):
            gate.skipping = "corrupt"
        for decoded in frames:
            if (entry := self._pending.pop(decoded.token or 0, None)) is None:
                continue
            if gate.skipping == "corrupt" or entry.serial == self._last_of_connection:
                self.outlet.skip("corrupt")
                continue
            self._failed_groups = 0
            self._track.decoders[decoder.name] += 1
            # A frame that is sent early, for B-frames to refer to, is not waiting for us until they have come.
            self._complete_s = max(self._complete_s, entry.arrival_s)
            work = decoded.started_s, decoded.work_s
            self.outlet.offer(
                partial(decoder.picture, decoded), entry.kind, entry.stamp_s, self._complete_s, entry.lag_s, work
            )
