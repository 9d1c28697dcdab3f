"""A camera's packets on a tape, whose time goes on through outages and jumps of the camera's clock."""

import math

from streampipe.decode.bitstream import PacketInfo
from streampipe.sources.camera.stream import Arrival, LiveStream
from streampipe.sources.tape import SLACK_S, Take, Tape

_LONGEST_REORDER_S = 2.0
_LEAST_STEP_S = 0.01
_JUMP_S = 10.0  # past what the clock explains


class CameraTape(Tape):
    def __init__(self, pre_roll_s: float) -> None:
        super().__init__(pre_roll_s + SLACK_S)
        self._stream: LiveStream | None = None
        self._offset_s, self._arrival_s = 0.0, math.inf

    def take_in(self, stream: LiveStream, arrival: Arrival, info: PacketInfo, is_lost: bool) -> float:
        """Returns the packet's time on the tape."""
        pts_s = arrival.arrival_s if arrival.pts_s is None else arrival.pts_s
        waited_s = max(arrival.arrival_s - self._arrival_s, _LEAST_STEP_S)
        step_s = pts_s + self._offset_s - self.newest_s
        if stream is not self._stream:
            self._take = Take(stream.codec, lambda first: stream.describe(first).template, arrival.pts_s is not None)
        if stream is not self._stream or not -_LONGEST_REORDER_S < step_s < waited_s + _JUMP_S:
            self._offset_s = (self.newest_s + waited_s if self._stream else 0.0) - pts_s
        self._stream, self._arrival_s = stream, arrival.arrival_s
        at_s = pts_s + self._offset_s
        self.add(arrival.packet, at_s, self._take, info, stream.preamble() if info.key else b"", is_lost)
        return at_s

    def now_s(self, clock_s: float) -> float:
        return self.newest_s + clock_s - self._arrival_s
