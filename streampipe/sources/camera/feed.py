"""What every live source does with a frame that it has: number it, time it, sample it, and offer it as the newest."""

from collections.abc import Callable
from functools import partial

from streampipe.batch.queues import LatestQueue
from streampipe.decode.bitstream import PacketInfo
from streampipe.decode.skipping import SkipPolicy
from streampipe.decode.timeline import Rate, Sampler, Timeline
from streampipe.errors import BudgetExceeded
from streampipe.options.source import Source
from streampipe.picture import Picture
from streampipe.runtime.channel import Aborted
from streampipe.runtime.state import SourceState
from streampipe.sources.context import SourceContext

_PUSHED = PacketInfo(key=True, droppable=True)
_STALL_INTERVALS, _SHORTEST_STALL_S = 1.5, 0.05  # A frame that comes later than both was held up on its way.


class LiveFeed:
    def __init__(self, context: SourceContext, settings: Source, state: SourceState, *, grace: float) -> None:
        self.supervisor = context.supervisor
        self._queue = context.supervisor.watch(context.batcher.add(partial(LatestQueue, state=state, grace=grace)))
        self._emitter, self._context = context.new_emitter(self._queue.put), context
        self.skip_policy = SkipPolicy(state)
        self.timeline = Timeline(state.interval_s, has_joins=True)
        self.rate = Rate(state.interval_s)
        self._meter, self.state, self._fps = context.meter, state, settings.fps
        self._sampler = Sampler(self._fps)
        self._index = 0
        self._last_arrival_s: float | None = None
        state.timed = state.live = True
        context.policy.set_playing(state, True)

    def close(self) -> None:
        """End the source, once what is queued has been delivered."""
        if self.state.live:  # It may have turned out to be a file.
            self._context.end(self.state)
        self._queue.close()

    def skip(self, reason: str) -> None:
        self._index += 1
        self._meter.drop_undecoded(self.state, reason)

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
        captured_s: float | None = None,
        taped_s: float | None = None,
    ) -> None:
        """``work`` is when decoding started and how long it took. The picture is made only if it is wanted.

        ``captured_s`` is the camera's own word on the time of day, and ``taped_s`` the frame's place on its tape.
        """
        state, (started_s, work_s) = self.state, work
        # Where timestamps give no step, as after an outage, the clock does.
        self.timeline.interval_s = max(arrival_s - (self._last_arrival_s or arrival_s), self.rate.interval_s / 4)
        self._last_arrival_s = arrival_s
        time_s = self.timeline.place(pts_s)
        if taped_s is not None:
            state.tape.anchor(time_s, taped_s)
        if not state.shed_level:
            self.rate.follow(time_s)
        state.interval_s = max(self.rate.interval_s, 1 / self._fps if self._fps else 0)
        state.wanted_share = self.rate.interval_s / state.interval_s
        if lag_s > max(_STALL_INTERVALS * self.rate.interval_s, _SHORTEST_STALL_S):
            state.upstream.note_late(arrival_s, lag_s)
        reason = (
            "sampled"
            if not self._sampler.keeps(time_s, self.rate)
            else "degraded"
            if self.skip_policy.thins(info)
            else None
        )
        index, self._index = self._index, self._index + 1
        if reason:
            self._emitter.skip(state, index, started_s, work_s, reason)
            return
        captured_s = captured_s or self._meter.clock.unix_s(arrival_s - lag_s)
        self._emitter.emit(
            state, index, time_s, make(), started_s, work_s, due_s=arrival_s, upstream_s=lag_s, captured_s=captured_s
        )
        self._emitter.flush()
        if state.removed:
            self.close()

    def offer_now(self, picture: Picture, time_s: float | None = None) -> None:
        """A picture that the application has just made, on whose thread nothing of the run's is raised."""
        if self.state.removed or self.supervisor.stopping:
            return
        now_s = self._meter.clock.now()
        self._meter.read(self.state)
        try:
            self.offer(lambda: picture, _PUSHED, now_s if time_s is None else time_s, now_s, 0, (now_s, 0))
        except Aborted:
            pass
        except BudgetExceeded as error:
            self.supervisor.fail(error)
