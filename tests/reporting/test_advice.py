"""Each kind of trouble is planted, the report's advice is followed, and the trouble must go."""

import ast
import json
import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampipe
from streampipe.saving.grids import GridSink
from tests.budgets.simulation import Simulation
from tests.support import command
from tools.cameras import free_port


def settings_in(advice):
    """As Python would read them, in the order given."""
    found = re.findall(r"""(\w+)=(\{.*?\}|"\w+"|[\d.]*\d|True|False)""", advice)
    return [{name: ast.literal_eval(value)} for name, value in found]


def first_setting(report):
    return next(setting for line in report["advice"] for setting in settings_in(line))


def simulate(cameras, cost_s, stage, jitter, fps=30, batch_size=1, budgets=()):
    """Cameras whose frames all come at once. Every tenth batch takes ``jitter`` times as long."""
    simulation = Simulation(batch_size, budgets)
    arrivals = [simulation.camera(str(number)) for number in range(cameras)]
    for state in simulation.meter.states:
        state.connected, state.interval_s = True, 1 / fps
    sent = batches = 0
    while batches < 200:
        if not any(state.in_flight for state in simulation.meter.states):
            simulation.clock.time_s = max(simulation.clock.now(), 100 + sent / fps)
        while 100 + sent / fps <= simulation.clock.now():
            for arrive in arrivals:
                arrive(100 + sent / fps)
            sent += 1
        batches += 1
        simulation.cost_s[stage] = cost_s * (1 if batches % 10 else jitter)
        simulation.next()
    return simulation.report()


@given(
    st.integers(1, 12),
    st.floats(0.04, 5),
    st.sampled_from(["consumer", "preprocess"]),
    st.floats(1, 3),
    st.floats(0, 1),
)
def test_the_advised_fps_ends_an_overload(cameras, cost_s, stage, jitter, share):
    fps = 30**share * (1.2 / (cameras * cost_s)) ** (1 - share)  # from barely too many to all
    before = simulate(cameras, cost_s, stage, jitter, fps)
    assert before["trouble"] == "lost"
    advised = first_setting(before)
    assert advised["fps"] < fps
    assert simulate(cameras, cost_s, stage, jitter, **advised)["status"] == "ok"


@pytest.mark.parametrize("stage", ["preprocess", "consumer", "total"])
def test_the_advised_budget_is_met(stage):
    costly = "preprocess" if stage == "total" else stage
    before = simulate(1, 0.01, costly, 1.5, budgets={stage: "5ms"})
    assert before["trouble"] == "late"
    assert simulate(1, 0.01, costly, 1.5, **first_setting(before))["status"] == "ok"


def test_the_advised_batch_size_ends_the_wait_for_a_batch():
    def run(batch_size):
        simulation = Simulation(batch_size, {"total": "100ms", "batch": "1s"})
        simulation.file(64, paced=True)
        simulation.all()
        return simulation.report()

    assert run(8)["trouble"] == "late"
    assert run(**first_setting(run(8)))["status"] == "ok"


def run_cameras(clip, **options):
    cameras = {name: streampipe.Source(clip, loop=True) for name in ("door", "yard")}
    with streampipe.Pipeline(cameras, **{"size": 32, "duration": 2.5} | options) as pipe:
        for batch in pipe:
            if "output" in options:
                pipe.save(batch)
    return pipe.report().to_dict()


def slow_model(tensor):
    time.sleep(0.1)
    return [[[1, 1, 9, 9]]] * len(tensor)


def test_both_remedies_for_a_slow_model_work(short):
    before = run_cameras(short, model=slow_model)
    assert (before["trouble"], before["bottleneck"]) == ("lost", "model")
    assert before["stages"]["preprocess"]["breaches"] <= 2
    skipping, slower, *others = settings_in(before["advice"][0])
    assert skipping == {"detect_every": "auto"} and {"motion": True} in others
    assert run_cameras(short, model=slow_model, **slower)["status"] == "ok"
    after = run_cameras(short, model=slow_model, **skipping)
    assert sum(source["delivered"] for source in after["sources"].values()) > 0.9 * 2 * 30 * 2.5


def test_the_advised_fps_ends_skipped_saves(short, tmp_path, monkeypatch):
    monkeypatch.setattr(GridSink, "write", lambda *_: time.sleep(0.05))
    before = run_cameras(short, output=tmp_path)
    assert before["saves"]["skipped"] and "The bottleneck is save" in before["verdict"]
    assert run_cameras(short, output=tmp_path, **first_setting(before))["status"] == "ok"


def test_frames_that_a_server_did_not_take_are_not_blamed_on_saving(short):
    report = run_cameras(short, output=f"rtsp://127.0.0.1:{free_port()}/live", duration=1.5)
    assert report["trouble"] == "lost" and "bottleneck" not in report["verdict"]
    assert "could not be published: check the server" in report["advice"][-1]


def test_the_command_gives_flags_that_it_takes(short):
    arguments = "run", short, "--loop", "--size", 32, "--duration", 2, "--json"
    arguments += "--model", "tests.reporting.test_advice:slow_model"
    (advice,) = json.loads(command(*arguments).stdout)["advice"]
    assert "--detect-every auto" in advice and "--motion" in advice and "=" not in advice
    after = json.loads(command(*arguments, *re.search(r"--fps [\d.]*\d", advice)[0].split()).stdout)
    assert after["status"] == "ok"
