"""Packets let through at the pace of their timestamps: a file played as a camera, and HLS, which comes in bursts."""

from collections.abc import Callable, Iterator
from typing import Any

from streampipe.decode.container import Demuxer
from streampipe.decode.timeline import Timeline
from streampipe.errors import SourceError
from streampipe.runtime.clock import Clock

TimedPacket = tuple[Any, float | None, float]  # a packet, its timestamp, and when it came

_HLS_SLIP_S = 0.5  # A segment that comes later than this starts the pace anew.


def at_their_pace(
    video: Demuxer,
    read: Callable[[Demuxer], Iterator[Any]],
    clock: Clock,
    pause: Callable[[float], None],
    reopen: Callable[[], Demuxer] | None,
) -> Iterator[TimedPacket]:
    """With ``reopen`` it never ends, and timestamps go on rising from lap to lap."""
    interval_s = video.declared_interval_s
    pace, epoch_s, lap, next_lap_s = Timeline(interval_s, has_joins=video.has_joins), clock.now(), video, 0.0
    try:
        while True:
            shift_s, packets = None, 0
            for packets, packet in enumerate(read(lap), 1):  # noqa: B007
                due_s = epoch_s + pace.place(lap.pts_s(packet.dts))
                if video.format == "hls" and (slip_s := clock.now() - due_s) > _HLS_SLIP_S:
                    epoch_s, due_s = epoch_s + slip_s, due_s + slip_s
                pause(due_s - clock.now())
                if (pts_s := lap.pts_s(packet.pts)) is not None:
                    shift_s = next_lap_s - pts_s if shift_s is None else shift_s
                    pts_s += shift_s
                    next_lap_s = max(next_lap_s, pts_s + interval_s)
                yield packet, pts_s, due_s
            if not packets:
                raise SourceError(f"{video.label}: holds no frames")
            if reopen is None:
                return
            if lap is not video:
                lap.close()
            lap = reopen()
            pace.restart()
    finally:
        if lap is not video:
            lap.close()
