"""``detect_every="auto"``. The tests push each frame and release each answer, so nothing depends on timing."""

import threading
from collections import Counter

import numpy as np
import pytest

import streampipe
from streampipe.inference.carrying.camera import Offer
from streampipe.inference.free_running import FreeRunningStage
from streampipe.motion.luma import Luma
from streampipe.runtime.state import Item, SourceState
from tests.inference.support import find_white
from tests.inference.test_cameras import Scene
from tests.inference.test_carrying import glide, scene
from tests.support import adds_up
from tools.cameras import wait_until


class Rig:
    def __init__(self, **options):
        self.camera, self.shown, self._may_answer = streampipe.PushSource(), [], threading.Semaphore(0)
        self.pipe = streampipe.Pipeline(self.camera, size=None, model=self.model, detect_every="auto", **options)

    def model(self, tensor):
        self.shown.append((found := find_white(tensor))[0]["boxes"].tolist())
        self._may_answer.acquire(timeout=2)
        return found

    def result_for(self, picture):
        self.camera.push(picture)
        return next(self.pipe).results[0]

    def wait_for_call(self, count):
        wait_until(lambda: len(self.shown) == count, "the model to be called", 10)

    def answer(self):
        """The next call begins only once the answer has been left for the caller."""
        calls = len(self.shown)
        self._may_answer.release()
        self.wait_for_call(calls + 1)

    def __enter__(self):
        self.pipe.__enter__()
        return self

    def __exit__(self, *error):
        self._may_answer.release(9)
        self.pipe.__exit__(*error)


def test_no_frame_waits_and_a_late_answer_is_brought_forward_to_the_present():
    boxes = glide(12)
    with Rig() as rig:
        early = [rig.result_for(scene(boxes[0]))]
        rig.wait_for_call(1)
        early += [rig.result_for(scene(each)) for each in boxes[1:8]]
        rig.answer()
        late = [rig.result_for(scene(each)) for each in boxes[8:]]
        assert rig.shown == [[list(boxes[0][0])], [list(boxes[7][0])]]  # the newest
    assert [len(result.boxes) for result in early] == [0] * 8
    assert all(result.carried for result in early + late)
    assert np.array([result.boxes for result in late]) == pytest.approx(np.array(boxes[8:]), abs=2)
    (source,) = adds_up(rig.pipe.report()).values()
    assert (source["delivered"], source["model"]["carried"]) == (12, 12)
    assert source["model"]["box_age_max_ms"] >= source["model"]["box_age_mean_ms"] > 0


def test_an_answer_from_before_a_cut_is_not_shown_after_it():
    with Rig() as rig:
        rig.result_for(scene(glide(1)[0]))
        rig.wait_for_call(1)
        rig.result_for(scene([(200, 90, 240, 140)], seed=1))
        rig.answer()
        assert len(rig.result_for(scene([(200, 90, 240, 140)], seed=1)).boxes) == 0


def test_a_still_camera_is_not_offered_to_the_model():
    with Rig(motion=True) as rig:
        rig.result_for(scene(glide(1)[0]))
        rig.wait_for_call(1)
        rig._may_answer.release(9)
        wait_until(lambda: len(rig.result_for(scene(glide(1)[0])).boxes), "the answer", 3)
        assert rig.result_for(scene(glide(1)[0])).boxes.tolist() == [[20, 30, 60, 80]]
        assert len(rig.shown) == 1


def test_a_source_that_keeps_no_time_has_every_frame_seen():
    pipe = streampipe.Pipeline(map(scene, boxes := glide(6)), size=None, model=find_white, detect_every="auto")
    assert [(batch.results[0].carried, batch.results[0].boxes.tolist()) for batch in pipe] == [
        (False, [list(each[0])]) for each in boxes
    ]


def shares(cameras):
    """Calls for each of (priority, whether it moves), from a model that takes a frame interval, on the fake clock."""
    clock = Scene()
    stage, calls = FreeRunningStage(None, None, clock.policy), Counter()
    states = [SourceState(str(i), priority) for i, (priority, _) in enumerate(cameras)]
    for tick in range(300):
        for state, (_, moves) in zip(states, cameras, strict=True):
            luma = Luma(
                scene(glide(1, start=(20 + 100 * (tick % 2) * moves + tick // 9 * moves, 60))[0])[..., 0].copy(),
                (0, 0, 320, 180),
                tick / 25,
            )
            stage._cameras[state].show(Offer(None, Item(state, tick, 0, 0, 0), luma))
        camera, _ = stage._choose()
        camera.in_work, calls[camera.state.name], clock.time_s = None, calls[camera.state.name] + 1, clock.time_s + 0.04
    return [calls[state.name] for state in states]


def test_the_models_time_is_shared_by_priority_and_by_change_and_none_is_starved():
    first, second = shares([(0, True), (0, True)])
    assert first == pytest.approx(second, abs=2)
    assert (lambda high, low: high > 2.5 * low > 0)(*shares([(2, True), (0, True)]))
    assert (lambda moving, idle: moving > 4 * idle > 0)(*shares([(0, True), (0, False)]))
    assert min(shares([(1000, True), (0, True)])) > 3


def test_a_models_error_ends_the_run(short):
    with pytest.raises(ZeroDivisionError):
        list(streampipe.Pipeline(short, size=32, loop=True, detect_every="auto", model=lambda _: 1 / 0))
