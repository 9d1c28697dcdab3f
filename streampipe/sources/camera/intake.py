"""What a connection's thread does with each frame that arrives: read its headers, count it, and queue it."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from streampipe.budgets.meter import Meter
from streampipe.decode.bitstream import PacketInfo
from streampipe.runtime.state import SourceState
from streampipe.sources.camera.stream import Arrival, LiveStream
from streampipe.sources.camera.watchdog import Watchdog

_OVERHEAD_BYTES = 1024  # of a packet in the queue, so that tiny ones cannot pile up without end


class Received(NamedTuple):
    arrival: Arrival
    info: PacketInfo
    serial: int
    loss: str | None  # why something is missing before it: corrupt, or stale if the queue was full
    preamble: bytes  # for a decoder that begins here
    is_counted: bool
    intake: "Intake"
    taped_s: float | None = None  # its time on the source's tape, if there is one


class Intake:
    def __init__(
        self,
        stream: LiveStream,
        watchdog: Watchdog,
        meter: Meter,
        state: SourceState,
        offer: Callable[[Received, float], bool],
    ) -> None:
        self.stream, self.watchdog, self._meter, self._state, self._offer = stream, watchdog, meter, state, offer
        self.has_joined = False  # Frames before the first that can be shown are not counted.
        self.latest_key = 0  # its serial number
        self._serials = itertools.count(1)
        self._overflowed = False
        self._latest_s, self._usual_step_s = -math.inf, math.inf
        watchdog.quiet_s = stream.quiet_s

    def take(self, arrival: Arrival) -> None:
        packet, serial = arrival.packet, next(self._serials)
        info = self.stream.bitstream.classify(packet)
        if packet.is_discard:
            info = info._replace(picture=False)
        if serial == 1:  # Whatever it lacks came before we were there.
            arrival, info = arrival._replace(after_loss=False), info._replace(key=info.key and not packet.is_corrupt)
        self.watchdog.saw_frame(arrival.pts_s, info.key)
        if info.key:
            self.has_joined, self.latest_key = True, serial
        is_counted = info.picture and self.has_joined
        self._meter.read(self._state, is_counted)
        is_lost = self._follows_gap(arrival, info) or arrival.after_loss
        loss = "stale" if self._overflowed else "corrupt" if is_lost else None
        preamble = self.stream.preamble() if info.key or self.stream.codec == "hevc" else b""
        tape = self._state.tape
        taped_s = tape and tape.take_in(self.stream, arrival, info, is_lost)
        received = Received(arrival, info, serial, loss, preamble, is_counted, self, taped_s)
        self._overflowed = not self._offer(received, packet.size + _OVERHEAD_BYTES)
        if self._overflowed and is_counted:
            self._meter.drop_undecoded(self._state, "stale")

    def _follows_gap(self, arrival: Arrival, info: PacketInfo) -> bool:
        """Frame numbers show what a relay has dropped. Where they may skip on purpose, timestamps must skip too."""
        if not self.stream.bitstream.allows_gaps or arrival.pts_s is None:
            return info.after_gap
        step_s, self._latest_s = arrival.pts_s - self._latest_s, arrival.pts_s
        usual_s, self._usual_step_s = self._usual_step_s, min(abs(step_s) or math.inf, 1.05 * self._usual_step_s)
        return info.after_gap and step_s > 1.5 * usual_s
