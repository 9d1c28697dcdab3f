"""What every live source does with a frame that it has: number it, time it, sample it, and offer it as the newest."""

import contextlib
from collections.abc import Callable
from functools import partial

from streampipe.batch.queues import LatestQueue
from streampipe.decode.bitstream import PacketInfo
from streampipe.decode.skipping import SkipPolicy
from streampipe.decode.timeline import Rate, Sampler, Timeline
from streampipe.picture import Picture
from streampipe.runtime.channel import Aborted
from streampipe.runtime.state import Item, SourceState
from streampipe.sources.context import SourceContext
from streampipe.sources.push import PushedPicture
from streampipe.sources.resolve import ResolvedSource

_PUSHED = PacketInfo(key=True, droppable=True)


class LiveFeed:
    def __init__(self, context: SourceContext, entry: ResolvedSource, state: SourceState, *, grace: float) -> None:
        self.queue = context.supervisor.watch(context.batcher.add(partial(LatestQueue, state=state, grace=grace)))
        self.skip_policy = SkipPolicy(state)
        self.timeline = Timeline(state.interval_s, has_joins=True)
        self.rate = Rate(state.interval_s)
        self._meter, self._state, self._fps = context.meter, state, entry.source.fps
        self._sampler = Sampler(self._fps)
        self._index = 0
        self._last_arrival_s: float | None = None
        state.timed = state.live = True

    def skip(self, reason: str) -> None:
        self._index += 1
        self._meter.drop(self._state, reason)

    def restart(self, interval_s: float) -> None:
        """A new connection: its timestamps are unrelated to the last one's."""
        self.timeline.restart()
        if not self._index:
            self.rate = Rate(interval_s)

    def offer(
        self,
        make: Callable[[], Picture],
        info: PacketInfo,
        pts_s: float | None,
        arrival_s: float,
        lag_s: float,
        work: tuple[float, float],
    ) -> None:
        """``work`` is when decoding started and how long it took. The picture is made only if it is wanted."""
        state, (started_s, work_s) = self._state, work
        # Where timestamps give no step, as after an outage, the clock does.
        self.timeline.interval_s = max(arrival_s - (self._last_arrival_s or arrival_s), self.rate.interval_s / 4)
        self._last_arrival_s = arrival_s
        time_s = self.timeline.place(pts_s)
        if not state.shed_level:
            self.rate.follow([time_s])
        state.interval_s = max(self.rate.interval_s, 1 / self._fps if self._fps else 0)
        reason = (
            "sampled"
            if not self._sampler.keeps(time_s, self.rate)
            else "degraded"
            if self.skip_policy.thins(info)
            else None
        )
        if reason:
            self._meter.note("decode", state, self._index, started_s, work_s)
            self.skip(reason)
            return
        picture = make()
        item = Item(state, self._index, time_s, arrival_s - lag_s, arrival_s, picture, picture.nbytes, lag_s)
        self._index += 1
        if self._meter.passed(item, "decode", started_s, work_s):
            self.queue.put(item)


def connect_push(context: SourceContext, entry: ResolvedSource, state: SourceState) -> LiveFeed:
    """The application's thread does the work, which is little."""
    feed = LiveFeed(context, entry, state, grace=0)

    def receive(arrival: PushedPicture | None) -> None:
        if arrival is None:
            feed.queue.close()
            context.meter.activate(state, False)
        elif not state.removed and not context.supervisor.stopping.is_set():
            now_s, (picture, time_s) = context.meter.clock.now(), arrival
            context.meter.read(state)
            with contextlib.suppress(Aborted):
                feed.offer(lambda: picture, _PUSHED, now_s if time_s is None else time_s, now_s, 0, (now_s, 0))

    state.connected = True
    context.meter.activate(state)
    entry.location.connect(receive)
    return feed
