"""The model stage behind a 25 fps camera, on one thread and the fake clock."""

from functools import partial

import numpy as np
import pytest

from streampipe import Result
from streampipe.batch.batcher import Batcher
from streampipe.batch.queues import LatestQueue
from streampipe.budgets.limits import Limits, parse_budgets
from streampipe.budgets.meter import Meter
from streampipe.budgets.policy import BudgetPolicy
from streampipe.inference.stage import ModelStage
from streampipe.options.tensor import TensorOptions
from streampipe.preprocess.arrays import from_array
from streampipe.preprocess.devices import make_preprocessor
from streampipe.reporting.recorder import Recorder
from streampipe.runtime.state import Item, SourceState
from tests.support import FakeClock

INTERVAL_S, MODEL_S = 0.04, 0.1


class Scene(FakeClock):
    """While the caller waits or is away, the one worker runs. Frames arrive as time passes."""

    def __init__(self, budgets=()):
        super().__init__()
        meter = Meter(Recorder(trace=False), lambda event: None, self)
        self.policy = BudgetPolicy(Limits(parse_budgets(budgets), 1, model_workers=1), meter)
        batcher = Batcher(make_preprocessor(TensorOptions(size=8), None), self.policy, 1)
        self.state = SourceState("door", timed=True, live=True, interval_s=INTERVAL_S)
        self.queue = batcher.add(partial(LatestQueue, state=self.state, grace=0))
        self.stage, self.calls = ModelStage(batcher, self.model, self.policy), 0
        self.next_frame_s = self.time_s
        self.pass_until(self.time_s)

    def model(self, batch):
        self.calls += 1
        self.pass_until(self.time_s + MODEL_S)
        return [Result()]

    def pass_until(self, until_s):
        while self.next_frame_s <= until_s:
            self.time_s, picture = self.next_frame_s, from_array(np.zeros((8, 8, 3), np.uint8))
            self.queue.put([Item(self.state, self.state.read, 0, self.time_s, self.time_s, picture)])
            self.state.read, self.next_frame_s = self.state.read + 1, self.next_frame_s + INTERVAL_S
        self.time_s = max(self.time_s, until_s)

    def wait(self, signal, until_s):
        if signal is self.stage._for_caller:
            self.stage.work_once()
        else:
            self.pass_until(until_s if signal is self.stage._for_worker else self.next_frame_s)

    def take(self, away_s):
        """The age of the next frame, and how long the caller waited for it, after that long away."""
        back_s = self.time_s + away_s
        while self.time_s < back_s and self.stage._start_s() < back_s:
            self.stage.work_once()
        self.pass_until(back_s)
        (frame,) = self.stage.next_batch(away_s)[0].frames
        return frame.age_ms / 1000, self.time_s - back_s


def is_fresh(age_s):
    return MODEL_S - 1e-6 <= age_s <= MODEL_S + INTERVAL_S + 1e-6


def test_the_newest_frame_wins_and_its_age_covers_the_model():
    scene = Scene()
    assert all(is_fresh(scene.take(0)[0]) for _ in range(20))
    assert scene.calls == scene.state.delivered == 20
    assert scene.state.in_flight == len(scene.queue)


def test_a_slow_caller_finds_a_fresh_answer_waiting_and_none_is_wasted():
    scene = Scene()
    taken = [scene.take(0.5) for _ in range(20)][2:]
    assert all(is_fresh(age_s) for age_s, _ in taken)
    assert [wait_s for _, wait_s in taken] == pytest.approx([0] * 18, abs=1e-6)
    assert scene.calls <= 21


def test_after_a_pause_the_caller_gets_a_new_frame_not_the_one_from_before():
    scene = Scene()
    for _ in range(5):
        scene.take(0.01)
    assert is_fresh(scene.take(5)[0])
    assert scene.calls <= 8
    assert scene.state.in_flight == len(scene.queue)


def test_a_frame_is_kept_for_a_total_budget_only_if_the_model_fits_in_it_too():
    scene = Scene(["total=300ms:fail"])
    ages_s = [scene.take(0)[0] for _ in range(30)]
    assert 0.2 < max(ages_s) <= 0.3


def test_the_default_total_budget_allows_for_the_model():
    scene = Scene()
    assert [scene.policy.limits.limit(stage, scene.state).seconds for stage in ("model", "total")] == pytest.approx(
        [INTERVAL_S, 3 * INTERVAL_S]
    )
