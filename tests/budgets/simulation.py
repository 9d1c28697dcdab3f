"""The runtime on one thread and a fake clock, with numbers for frames."""

from collections import defaultdict
from functools import partial

from streampipe.batch.batcher import Batcher
from streampipe.batch.queues import FileQueue, LatestQueue
from streampipe.budgets.limits import Limits, parse_budgets
from streampipe.budgets.meter import Meter
from streampipe.budgets.policy import BudgetPolicy
from streampipe.picture import Format, Picture
from streampipe.reporting.recorder import Recorder
from streampipe.reporting.snapshot import snapshot
from streampipe.runtime.state import Item, SourceState
from tests.support import FakeClock, adds_up

INTERVAL_S = 1 / 30
PICTURE = Picture((), Format(1, 1))


class Simulation:
    """It is its own preprocessor and batch buffer. ``cost_s`` says how long each stage takes."""

    destination = None
    chunk, serial, stages, nbytes, device_s = 1, False, ("preprocess", "transfer"), 0, None

    def __init__(self, batch_size=1, budgets=(), **cost_s):
        self.clock, self.recorder, self.events, self.cost_s = FakeClock(), Recorder(trace=False), [], cost_s
        self.meter = Meter(self.recorder, self.events.append, self.clock)
        self.policy = BudgetPolicy(Limits(parse_budgets(budgets), batch_size), self.meter)
        self.placements = defaultdict(str)
        self.meter.began_s = self.recorder.began_s = self.clock.now()
        self.batcher = Batcher(self, self.policy, batch_size)
        self.preprocessed = []

    def shape(self, item):
        return None

    def new_buffer(self, shape, capacity):
        return self

    def spend(self, stage):
        self.clock.time_s += self.cost_s.get(stage, 0)

    def prepare(self, slot, item):
        self.preprocessed.append(item.index)
        return partial(self.spend, "preprocess")

    def finish(self, slots):
        self.spend("transfer")
        return [slots]

    def tensor(self, slots):
        return None

    def state(self, name, **settings):
        self.meter.states.append(state := SourceState(name, **settings))
        self.policy.set_playing(state, True)
        return state

    def file(self, frames, *, paced, name="file"):
        """All of it decoded ahead."""
        state, queue, now_s = (
            self.state(name, timed=paced),
            self.batcher.add(partial(FileQueue, paced=paced)),
            self.clock.now(),
        )
        self.meter.read(state, frames)
        task_frames = queue.begin_task()
        queue.put(
            task_frames,
            [Item(state, i, i * INTERVAL_S, now_s, now_s, PICTURE) for i in range(frames)],
            queue.new_read_ahead(),
            10**9,
            10**9,
        )
        queue.end_task(task_frames)
        queue.close()

    def camera(self, name="camera", grace=0.75):
        """A function that makes one frame arrive, now or at a time past."""
        state = self.state(name, timed=True, live=True)
        queue = self.batcher.add(partial(LatestQueue, state=state, grace=grace))

        def arrive(at_s=None):
            at_s = self.clock.now() if at_s is None else at_s
            self.meter.read(state)
            queue.put([Item(state, state.read - 1, at_s, at_s, at_s, PICTURE)])

        return arrive

    def next(self):
        """The batch as (source, index, age in ms), after which the caller takes its time."""
        if (handed := self.batcher.next_batch()) is None:
            return None
        began_s, (batch, items) = self.clock.now(), handed
        self.spend("consumer")
        self.policy.observe("consumer", items[0].state, items[0].index, began_s, 0, self.clock.now() - began_s)
        return [(frame.source, frame.index, round(frame.age_ms, 3)) for frame in batch.frames]

    def all(self):
        return [frame for batch in iter(self.next, None) for frame in batch]

    def report(self):
        self.meter.stop_counting()
        report = snapshot(self.recorder, self.policy, {})
        adds_up(report)
        return report
