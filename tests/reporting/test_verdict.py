"""What a report says first, and whom it blames."""

import json
import threading
import time

import numpy as np
import pytest

import streampipe
from streampipe.decode.emit import Emitter
from streampipe.reporting.merge import merge
from streampipe.reporting.recent import since
from streampipe.reporting.snapshot import snapshot
from streampipe.reporting.stored import frames_lost
from tests.budgets.simulation import INTERVAL_S, PICTURE, Simulation
from tests.cameras.rtsp import RtspCamera, paced
from tests.cameras.streams import coded, rtp_packets
from tests.support import FakeClock, command, play
from tools.cameras import free_port, wait_until

PIXELS = np.zeros((16, 16, 3), np.uint8)


def watch(simulation, frames):
    """A camera at 30 fps, and a caller who takes what there is."""
    arrive, sent, began_s = simulation.camera(), 0, simulation.clock.now()
    simulation.meter.states[-1].connected = True
    while sent < frames:
        simulation.clock.time_s = max(simulation.clock.now(), began_s + sent * INTERVAL_S)
        while began_s + sent * INTERVAL_S <= simulation.clock.now():
            arrive(began_s + sent * INTERVAL_S)
            sent += 1
        simulation.next()
    return simulation.report()


def test_a_healthy_run_says_so_with_its_headroom_and_has_no_advice():
    report = watch(Simulation(preprocess=0.002, consumer=INTERVAL_S / 4), 300)
    assert report["verdict"].startswith("All is well. The busiest stage, consumer, has 75% headroom")
    assert (report["status"], report["trouble"], report["advice"]) == ("ok", None, [])


@pytest.mark.parametrize("is_live", [True, False])
def test_waiting_behind_slow_code_is_no_breach_of_preprocess(is_live):
    simulation = Simulation(preprocess=0.002, consumer=0.2)
    if not is_live:
        simulation.file(60, paced=True)
        simulation.all()
    report = watch(simulation, 300) if is_live else simulation.report()
    assert report["stages"]["preprocess"]["breaches"] == 0
    assert report["stages"]["preprocess"]["max_ms"] == pytest.approx(2, abs=0.01)
    assert report["trouble"] == ("lost" if is_live else "late")
    assert "The bottleneck is consumer" in report["verdict"]
    slowest = report["slowest"][0]
    assert sum(sum(stage.values()) for stage in slowest["stages"].values()) == pytest.approx(
        slowest["total_ms"], abs=0.1
    )


def test_slow_preprocessing_keeps_the_wait_that_it_causes():
    simulation = Simulation(preprocess=0.05, consumer=0.001)
    simulation.file(60, paced=True)
    simulation.all()
    report = simulation.report()
    assert report["stages"]["preprocess"]["max_ms"] > 900 and "wait:consumer" not in report["stages"]


def test_a_drop_budget_on_preprocess_still_drops_what_slow_code_made_late():
    simulation = Simulation(budgets={"preprocess": "20ms:drop"}, consumer=0.2)
    simulation.file(60, paced=True)
    assert max(age for _, _, age in simulation.all()) <= 20


@pytest.mark.parametrize(("budgets", "trouble"), [({}, None), ({"total": "70ms"}, "late")])
def test_one_late_frame_is_trouble_only_under_a_budget_that_the_user_set(budgets, trouble):
    simulation = Simulation(budgets=budgets)
    simulation.file(100, paced=True)
    simulation.next()
    simulation.clock.time_s += 0.11
    simulation.all()
    report = simulation.report()
    assert report["stages"]["total"]["breaches"] == 1
    assert report["stages"]["total"]["budget_is_default"] == (not budgets)
    assert report["trouble"] == trouble
    assert report["verdict"].startswith(
        "Your total budget of 70 ms" if budgets else "All is well, but for 1 frame late"
    )


def test_a_files_waits_are_no_longer_than_its_times():
    simulation = Simulation(preprocess=0.002, consumer=1)
    simulation.file(30, paced=False)
    simulation.all()
    assert all(stage["wait_ms"] <= stage["max_ms"] for stage in simulation.report()["stages"].values())


def test_a_backlog_after_a_stall_upstream_is_not_blamed_on_decoding():
    simulation = Simulation()
    clock, state = simulation.clock, simulation.state("camera", timed=True, live=True, connected=True)
    emitter, burst_s = Emitter(simulation.policy, [], lambda items: None), clock.now() + 10
    state.upstream.note_late(burst_s, 2.0)
    for index in range(60):
        clock.time_s = burst_s + index * 0.005
        emitter.emit(state, index, 0, PICTURE, clock.now(), 0.005, due_s=burst_s, upstream_s=2 - index * INTERVAL_S)
    stages = simulation.report()["stages"]
    assert stages["decode"]["max_ms"] == pytest.approx(5) and stages["wait:upstream"]["max_ms"] == pytest.approx(2000)


def test_after_a_stall_only_the_frames_that_fps_wanted_are_lost_and_the_camera_is_blamed():
    stream = coded("h264", frames=75, gop=75)
    packets = list(rtp_packets(stream))
    before, during = ([each for each in packets if (each.frame < 30) == is_first] for is_first in (True, False))
    with RtspCamera(stream, [*paced(before, 30), 1.5, *during]) as camera:
        list(pipe := streampipe.Pipeline({"cam": camera.url()}, size=16, fps=10, duration=3.2))
    report = pipe.report().to_dict()
    assert frames_lost(report) <= 15
    assert "The cause is upstream: frames from cam" in report["verdict"]
    assert "Check cam and the network" in report["advice"][0]


def test_frames_that_were_never_decoded_are_lost_only_as_far_as_fps_wanted_them():
    simulation = Simulation()
    state = simulation.state("camera", timed=True, live=True, wanted_share=2 / 30)
    for _ in range(149):
        simulation.meter.drop_undecoded(state, "stale")
    assert state.dropped == {"stale": 9, "sampled": 140}


@pytest.mark.parametrize("in_stage", [True, False])
def test_a_model_that_crashed_is_the_first_thing_said_without_any_password(short, in_stage):
    def crash(_):
        raise RuntimeError("cannot reach rtsp://admin:hunter2@camera/live")

    pipe = streampipe.Pipeline(short, size=16, realtime=True, model=crash if in_stage else None)
    with pytest.raises(Exception, match="cannot reach"), pipe:
        crash(next(pipe))
    report = pipe.report()
    assert report.to_dict()["status"] == "down"
    assert report.to_dict()["verdict"].startswith("The run failed: ") and "cannot reach" in str(report)
    assert "hunter2" not in report.to_json()
    assert '<header class="bad">' in report.to_html()


def test_a_camera_that_never_connected_is_named_with_the_cause_beside_one_that_works(short):
    cameras = {"door": streampipe.Source(short, loop=True), "yard": f"rtsp://127.0.0.1:{free_port()}/cam"}
    with streampipe.Pipeline(cameras, size=16, duration=1) as pipe:
        list(pipe)
    report = pipe.report().to_dict()
    assert report["verdict"].startswith("Camera yard never connected: ") and "refused" in report["verdict"]
    assert (report["status"], report["trouble"]) == ("degraded", "camera")
    assert merge([report, play(short)[1]])["verdict"] == report["verdict"]


def test_the_command_prints_the_verdict_in_json_when_nothing_could_start():
    result = command("run", "no such file.mp4", "--json")
    assert json.loads(result.stdout)["verdict"].startswith("The run failed: no such file.mp4")


class HandClock(FakeClock):
    """For several threads: only the test moves it."""

    def wait(self, condition, until_s):
        condition.wait(0.01)


def test_a_caller_who_stops_taking_batches_is_reported_until_it_goes_on():
    source, clock = streampipe.PushSource(), HandClock()
    with streampipe.Pipeline(source, size=16, clock=clock) as pipe:
        source.push(PIXELS)
        next(pipe)
        clock.time_s += 2
        assert pipe.report().to_dict()["status"] == "ok"
        clock.time_s += 8
        assert pipe.report().to_dict()["verdict"] == "The caller has stopped taking batches: none was taken for 10 s."
        source.push(PIXELS)
        next(pipe)
        assert pipe.report().to_dict()["trouble"] != "stalled"


def test_a_model_that_hangs_is_reported():
    source, clock, entered, let_go = streampipe.PushSource(), HandClock(), threading.Event(), threading.Event()

    def hang(tensor):
        entered.set()
        let_go.wait()
        return [[]]

    with streampipe.Pipeline(source, size=16, clock=clock, model=hang) as pipe:
        source.push(PIXELS)
        (reader := threading.Thread(target=next, args=[pipe])).start()
        wait_until(entered.is_set, "the model")
        clock.time_s += 20
        verdict = pipe.report().to_dict()["verdict"]
        let_go.set()
        reader.join()
    assert verdict == "The model has not returned for 20 s."


def test_a_busy_stage_on_another_thread_is_the_bottleneck(short):
    def track():
        while not done.is_set():
            with pipe.stage("track"):
                time.sleep(0.05)

    done = threading.Event()
    with streampipe.Pipeline(short, size=16, realtime=True) as pipe:
        next(pipe)
        (tracker := threading.Thread(target=track)).start()
        list(pipe)
        done.set()
        tracker.join()
    assert pipe.report().bottleneck == "track" and "Your stage track" in pipe.report().to_dict()["advice"][0]


def test_the_last_seconds_are_judged_alone():
    simulation = Simulation(consumer=0.1)
    simulation.file(30, paced=True, name="early")
    simulation.all()
    troubled = snapshot(simulation.recorder, simulation.policy, {}, brief=True)
    simulation.cost_s["consumer"] = 0.01
    simulation.file(90, paced=True, name="late")
    simulation.all()
    whole = snapshot(simulation.recorder, simulation.policy, {}, brief=True)
    recent = since(whole, troubled)
    assert (whole["trouble"], recent["trouble"]) == ("late", None)
    assert recent["stages"]["consumer"]["p99_ms"] == pytest.approx(10, rel=0.01)
    assert recent["stages"]["consumer"]["busy"] == pytest.approx(0.3, abs=0.01)
    assert [source["delivered"] for source in recent["sources"].values()] == [0, 90]


def test_a_flood_of_breaches_pushes_out_no_other_event():
    simulation = Simulation()
    state = simulation.state("camera")
    simulation.meter.announce("lost", state, "lost the camera")
    for _ in range(3000):
        simulation.meter.announce("breach", state, "late")
    for report in simulation.report(), merge([simulation.report()] * 8):
        assert "lost" in [event["kind"] for event in report["events"]]
        assert "lost the camera" in streampipe.Report(report).to_html()
