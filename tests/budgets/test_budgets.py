import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampipe
from streampipe import Budget
from tests.budgets.simulation import INTERVAL_S, Simulation


@pytest.mark.parametrize(
    ("text", "budget"),
    [("5ms", Budget(5)), ("0.1s:fail", Budget(100, "fail")), (" 500 US : Drop", Budget(0.5, "drop"))],
)
def test_budgets_are_read(text, budget):
    assert Budget.parse(text) == budget


@pytest.mark.parametrize(
    ("budgets", "words"),
    [
        ({"total": "5"}, "unit"),
        ({"total": "0ms"}, "positive"),
        ({"total": "5ms:dorp"}, "'drop'"),
        ({"decod": "5ms"}, "'decode'"),
        ({"consumer": "5ms:drop"}, "cannot drop"),
    ],
)
def test_a_wrong_budget_says_what_is_right(budgets, words):
    with pytest.raises(streampipe.ConfigError, match=words):
        streampipe.Pipeline("any.mp4", budgets=budgets)


def test_a_paced_frame_is_never_early():
    simulation, handed_s = Simulation(preprocess=0.002), []
    simulation.file(30, paced=True)
    while simulation.next():
        handed_s.append(simulation.clock.now() - 100)
    assert handed_s == pytest.approx([i * INTERVAL_S + 0.002 for i in range(30)])


def test_a_paced_file_is_late_rather_than_lossy_and_lateness_counts_from_the_due_time():
    simulation = Simulation(consumer=0.1)
    simulation.file(10, paced=True)
    assert [age for _, _, age in simulation.all()] == pytest.approx(
        [i * (100 - 1000 / 30) for i in range(10)], abs=0.01
    )
    stages = simulation.report()["stages"]
    assert stages["consumer"]["breaches"] == 10 and stages["total"]["max_ms"] == pytest.approx(600)


def test_at_full_speed_only_work_counts_and_there_are_no_default_budgets():
    simulation = Simulation(budgets={"total": "5ms:fail"}, preprocess=0.002, consumer=1)
    simulation.file(5, paced=False)
    assert [age for _, _, age in simulation.all()] == [2] * 5
    assert [name for name, stage in simulation.report()["stages"].items() if stage["budget_ms"]] == ["total"]


def test_default_budgets_follow_the_frame_interval_and_the_batch():
    simulation = Simulation(batch_size=4)
    simulation.file(8, paced=True)
    assert [len(batch) for batch in iter(simulation.next, None)] == [4, 4]
    budgets = {
        name: round(stage["budget_ms"] / 1000 / INTERVAL_S, 2) for name, stage in simulation.report()["stages"].items()
    }
    assert budgets == {"preprocess": 1, "batch": 4, "transfer": 4, "consumer": 4, "total": 5}


def test_a_late_frame_is_dropped_before_preprocessing():
    simulation = Simulation(budgets={"total": "50ms:drop"}, consumer=0.1)
    simulation.file(30, paced=True)
    delivered = simulation.all()
    assert max(age for _, _, age in delivered) <= 50 and [index for _, index, _ in delivered] == simulation.preprocessed
    assert (
        simulation.report()["sources"]["file"]["dropped"] == {"budget": 30 - len(delivered)}
        and 9 <= len(delivered) <= 11
    )


@pytest.mark.parametrize("stage", ["preprocess", "transfer", "total"])
def test_work_that_overruns_is_dropped_afterwards(stage):
    simulation = Simulation(budgets={stage: "5ms:drop"}, **{"transfer" if stage == "total" else stage: 0.006})
    simulation.file(3, paced=False)
    assert simulation.all() == [] and simulation.report()["sources"]["file"]["dropped"] == {"budget": 3}


@pytest.mark.parametrize("stage", ["preprocess", "transfer", "consumer"])
def test_fail_raises_and_names_stage_source_and_times(stage):
    simulation = Simulation(budgets={stage: "5ms:fail"}, **{stage: 0.007})
    simulation.file(3, paced=False)
    with pytest.raises(
        streampipe.BudgetExceeded, match=f"{stage} took 7 ms on frame 0 of file, over its budget of 5 ms"
    ):
        simulation.all()
    assert simulation.report()["stages"][stage]["breaches"] == 1


def test_warnings_are_all_counted_but_seldom_announced():
    simulation = Simulation(budgets={"preprocess": "1ms"}, preprocess=0.002)
    simulation.file(360, paced=True)
    assert len(simulation.all()) == simulation.report()["stages"]["preprocess"]["breaches"] == 360
    assert [event.kind for event in simulation.events] == ["breach"] * 3


def test_a_batch_leaves_short_when_its_budget_is_due_without_breaching_it():
    simulation = Simulation(batch_size=8, budgets={"batch": "80ms:fail"})
    simulation.file(9, paced=True)
    assert [len(batch) for batch in iter(simulation.next, None)] == [3, 3, 3]


def test_a_stall_is_charged_to_every_frame_that_it_delayed():
    simulation = Simulation()
    simulation.file(60, paced=True)
    simulation.next()
    simulation.clock.time_s += 0.51
    assert (
        sum(age > 0 for _, _, age in simulation.all()) == 15
        and simulation.report()["stages"]["total"]["breaches"] == 13
    )


def test_behind_a_slow_model_the_newest_frame_wins_and_no_other_is_preprocessed():
    simulation, sent = Simulation(consumer=0.1), 0
    arrive = simulation.camera()
    for _ in range(300):
        while 100 + sent * INTERVAL_S <= simulation.clock.now():
            arrive(100 + sent * INTERVAL_S)
            sent += 1
        ((_, index, age_ms),) = simulation.next()
        assert index == sent - 1 and age_ms <= 33.4
    assert len(simulation.preprocessed) == 300 and simulation.report()["sources"]["camera"]["dropped"] == {
        "stale": sent - 300
    }


@pytest.mark.parametrize(("budgets", "kept"), [({}, 1), ({"total": "250ms"}, 8), ({"total": "600ms"}, 15)])
def test_a_total_budget_rides_out_a_burst(budgets, kept):
    simulation = Simulation(budgets=budgets)
    arrive = simulation.camera()
    for i in range(15):
        arrive(100 - (14 - i) * INTERVAL_S)
    assert [simulation.next()[0][1] for _ in range(kept)] == list(range(15 - kept, 15))


def test_batches_mix_cameras_fairly_with_each_ones_newest():
    simulation = Simulation(batch_size=4)
    for name in "abcd":
        arrive = simulation.camera(name)
        for i in range(4):
            arrive(100 - (3 - i) * INTERVAL_S)
    assert simulation.next() == [(name, 3, 0) for name in "abcd"]


def test_a_dead_camera_holds_a_batch_for_under_one_interval():
    simulation = Simulation(batch_size=3)
    a, _, c = (simulation.camera(name) for name in "abc")
    a(), c()
    assert [(name, age < 33.3) for name, _, age in simulation.next()] == [("a", True), ("c", True)]


@given(
    st.integers(1, 4),
    st.dictionaries(
        st.sampled_from(["preprocess", "batch", "transfer", "total"]),
        st.builds(Budget, st.floats(1, 80), st.sampled_from(["warn", "drop", "degrade"])),
    ),
    st.fixed_dictionaries(dict.fromkeys(["preprocess", "transfer", "consumer"], st.floats(0, 0.06))),
    st.lists(st.integers(0, 3), max_size=40),
)
def test_every_frame_is_delivered_once_or_counted(batch_size, budgets, cost_s, script):
    simulation = Simulation(batch_size, budgets, **cost_s)
    simulation.file(20, paced=True)
    cameras, delivered = [simulation.camera("a"), simulation.camera("b")], []
    for action in script:
        simulation.batcher.deadline_s = simulation.clock.now() + 0.2
        if action < 2:
            cameras[action]()
        else:
            delivered += simulation.next() or []
    simulation.batcher.deadline_s = simulation.clock.now() + 60
    delivered += simulation.all()
    for name, source in simulation.report()["sources"].items():
        indices = [index for owner, index, _ in delivered if owner == name]
        assert (
            indices == sorted(set(indices))
            and len(indices) == source["delivered"]
            and "stopped" not in source["dropped"]
        )
    if "total" in budgets and budgets["total"].action == "drop":
        assert all(age <= budgets["total"].ms + 0.001 for _, _, age in delivered)
