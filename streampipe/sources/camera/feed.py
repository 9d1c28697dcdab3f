"""What every live source does with a frame that it has: number it, time it, sample it, and offer it as the newest."""

import contextlib
from collections.abc import Callable
from functools import partial

from streampipe.batch.queues import Newest
from streampipe.decode.bitstream import Kind
from streampipe.decode.skipping import Gate
from streampipe.decode.timeline import Rate, Sampler, Timeline
from streampipe.picture import Picture
from streampipe.runtime.channel import Aborted
from streampipe.runtime.state import Item, Track
from streampipe.sources.context import Rig
from streampipe.sources.push import Arrival
from streampipe.sources.resolve import Entry

_PUSHED = Kind(key=True, droppable=True)


class LiveOutlet:
    def __init__(self, rig: Rig, entry: Entry, track: Track, *, grace: float) -> None:
        self.inlet = rig.supervisor.watch(rig.assembler.add(partial(Newest, track=track, grace=grace)))
        self.gate = Gate(track)
        self.timeline = Timeline(track.interval_s, has_joins=True)
        self.rate = Rate(track.interval_s)
        self._meter, self._track, self._fps = rig.meter, track, entry.source.fps
        self._sampler = Sampler(self._fps)
        self._index = 0
        self._last_arrival_s: float | None = None
        track.timed = track.live = True

    def skip(self, reason: str) -> None:
        self._index += 1
        self._meter.drop(self._track, reason)

    def restart(self, interval_s: float) -> None:
        """A new connection: its timestamps are unrelated to the last one's."""
        self.timeline.restart()
        if not self._index:
            self.rate = Rate(interval_s)

    def offer(
        self,
        make: Callable[[], Picture],
        kind: Kind,
        stamp_s: float | None,
        arrival_s: float,
        lag_s: float,
        work: tuple[float, float],
    ) -> None:
        """``work`` is when decoding started and how long it took. The picture is made only if it is wanted."""
        track, (started_s, work_s) = self._track, work
        # Where timestamps give no step, as after an outage, the clock does.
        self.timeline.interval_s = max(arrival_s - (self._last_arrival_s or arrival_s), self.rate.interval_s / 4)
        self._last_arrival_s = arrival_s
        time_s = self.timeline.place(stamp_s)
        if not track.shed_level:
            self.rate.follow([time_s])
        track.interval_s = max(self.rate.interval_s, 1 / self._fps if self._fps else 0)
        reason = (
            "sampled" if not self._sampler.keeps(time_s, self.rate) else "degraded" if self.gate.thins(kind) else None
        )
        if reason:
            self._meter.note("decode", track, self._index, started_s, work_s)
            self.skip(reason)
            return
        picture = make()
        item = Item(track, self._index, time_s, arrival_s - lag_s, arrival_s, picture, picture.nbytes, lag_s)
        self._index += 1
        if self._meter.passed(item, "decode", started_s, work_s):
            self.inlet.put(item)


def connect_push(rig: Rig, entry: Entry, track: Track) -> LiveOutlet:
    """The application's thread does the work, which is little."""
    outlet = LiveOutlet(rig, entry, track, grace=0)

    def receive(arrival: Arrival | None) -> None:
        if arrival is None:
            outlet.inlet.close()
            rig.meter.activate(track, False)
        elif not track.removed and not rig.supervisor.stopping.is_set():
            now_s, (picture, time_s) = rig.meter.clock.now(), arrival
            rig.meter.read(track)
            with contextlib.suppress(Aborted):
                outlet.offer(lambda: picture, _PUSHED, now_s if time_s is None else time_s, now_s, 0, (now_s, 0))

    track.connected = True
    rig.meter.activate(track)
    entry.location.connect(receive)
    return outlet
