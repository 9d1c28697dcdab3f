"""When a connection is in trouble, and when to give it up. Its limits follow the camera's own pace."""

from typing import NamedTuple

from streampipe.decode.network import Network

NO_KEYFRAME = "it sends video, but no keyframe to begin at"
LOSING_PACKETS = "it loses packets, and no whole keyframe has come since"

_USUAL_PATIENCE_S = 6.0
_SILENCE_S = 4.0
_SILENCE_AT_FIRST_S = 16.0  # three frames of the slowest camera, until its pace is known
_FRAMES_TO_KNOW = 5
_LONGEST_GOP = 300
_LONGEST_STEP_S = 10.0  # A longer step in timestamps is a jump.
_LONGEST_TICK_S = 0.5  # A longer one means that this process stood still, which says nothing of the camera.


class Trouble(NamedTuple):
    cause: str
    is_final: bool  # Hang up and try again. Otherwise it is only reported.


class Watchdog:
    """One connection's. Its threads note what happens, and the supervisor's thread calls ``tick``."""

    def __init__(self, network: Network, connect_timeout: float | None, now_s: float) -> None:
        self._patience_s = connect_timeout or _USUAL_PATIENCE_S
        self.network = network
        self.quiet_s = 0.0  # how long the stream may be silent by design
        self.why_no_picture = NO_KEYFRAME
        self._ticked_s, self._time_s = now_s, 0.0
        self._progress, self._progress_s, self._data_since_s = (0, 0), 0.0, 0.0
        self._frames = self._keyframes_unused = 0
        self._frame_s = self._picture_s = self._interval_s = self._gop_s = 0.0
        self._keyframe_s: float | None = None
        self._pts_s: float | None = None
        self.has_picture = False

    def saw_frame(self, pts_s: float | None, is_key: bool) -> None:
        """A burst hides the pace, which the timestamps still show."""
        now_s = self._time_s
        step_s = 0.0 if pts_s is None or self._pts_s is None else pts_s - self._pts_s
        if self._frames:
            self._interval_s = max(0.9 * self._interval_s, now_s - self._frame_s, step_s * (step_s < _LONGEST_STEP_S))
        else:
            self._picture_s = now_s
        if is_key:
            self._gop_s = max(0.9 * self._gop_s, now_s - (now_s if self._keyframe_s is None else self._keyframe_s))
            self._keyframe_s, self._keyframes_unused = now_s, self._keyframes_unused + 1
        self._frames, self._frame_s, self._pts_s = self._frames + 1, now_s, pts_s

    def saw_picture(self) -> None:
        """Also for a keyframe that we were too busy to decode."""
        self.has_picture, self._picture_s, self._keyframes_unused = True, self._time_s, 0

    @property
    def has_frames(self) -> bool:
        return self._frames > 0

    @property
    def is_joining(self) -> bool:
        """Whether video is coming, and only the wait for a keyframe stands before its first picture."""
        return bool(self.network.received or self._frames) and not self.has_picture and self._keyframes_unused < 3

    @property
    def cause(self) -> str | None:
        """Why there is no picture yet, once the camera has shown any sign of life."""
        if self._frames:
            return self.why_no_picture
        if self.network.received:
            return "it sends data, but no video frame is in it"
        return "timed out: it answered, but sent no video" if self.network.answers else None

    def tick(self, now_s: float, *, is_known_live: bool = True) -> Trouble | None:
        self._time_s += min(now_s - self._ticked_s, _LONGEST_TICK_S)
        self._ticked_s = now_s
        if not self._frames:
            return self._before_frames(is_known_live)
        silence_s = _SILENCE_S if self._frames >= _FRAMES_TO_KNOW else _SILENCE_AT_FIRST_S
        silence_s = max(silence_s, 3 * self._interval_s, self.quiet_s)
        if self._time_s - self._frame_s > silence_s:
            return Trouble("timed out", True)
        blind_s = self._frame_s - self._picture_s  # for which frames have come and given no picture
        patience_s = min(self._patience_s, _USUAL_PATIENCE_S) if self.has_picture else self._patience_s
        if blind_s <= max(patience_s, 2.5 * self._gop_s, 5 * self._interval_s):
            return None
        mean_interval_s = (self._frame_s - self._data_since_s) / self._frames
        limit_s = max(5 * self._patience_s, 4 * self._gop_s, _LONGEST_GOP * mean_interval_s)
        return Trouble(self.why_no_picture, blind_s > limit_s)

    def _before_frames(self, is_known_live: bool) -> Trouble | None:
        """What may be a file can take any time to download."""
        network = self.network
        if (progress := (network.answers, network.received)) != self._progress:
            self._progress, self._progress_s = progress, self._time_s
        if not network.received:
            self._data_since_s = self._time_s
        is_stalled = self._time_s - self._progress_s > network.timeout_s
        if is_stalled or (is_known_live and self._time_s - self._data_since_s > network.timeout_s):
            return Trouble(self.cause or "timed out", True)
        is_late = self._time_s > self._patience_s and not network.received
        return Trouble(self.cause or "timed out", False) if is_late else None
