import itertools
import json
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampipe
from streampipe.decode.decoder import Decoder
from streampipe.preprocess import buffers
from streampipe.reporting.merge import merge
from streampipe.reporting.naming import short_names
from streampipe.saving.grids import GridSink
from tests.budgets.simulation import Simulation
from tests.support import play


def report_of(times_ms, name="camera", every_s=0.03):
    simulation = Simulation()
    state = simulation.state(name, timed=True)
    for index, time_ms in enumerate(times_ms):
        simulation.clock.time_s += every_s
        simulation.policy.observe("total", state, index, simulation.clock.now(), 0, time_ms / 1000)
    return simulation.report()


@given(st.integers(0, 99), st.floats(0.01, 1000), st.floats(0.01, 1.5))
def test_percentiles_are_within_a_percent_also_after_merging(seed, median_ms, spread):
    times_ms = np.random.default_rng(seed).lognormal(np.log(median_ms), spread, 1500)
    for report in (
        report_of(times_ms),
        merge([report_of(np.sort(times_ms)[:400], "a"), report_of(np.sort(times_ms)[400:], "b")]),
    ):
        total = report["stages"]["total"]
        exact = np.percentile(times_ms, [50, 95, 99, 100], method="inverted_cdf")
        assert [total[f"{key}_ms"] for key in ("p50", "p95", "p99", "max")] == pytest.approx(exact, rel=0.01)
        assert total["count"] == 1500 and total["breaches"] == (times_ms > 2000 / 30).sum()


@pytest.mark.parametrize("delay_ms", [10, 50])
@pytest.mark.parametrize("stage", ["preprocess", "transfer", "consumer"])
def test_a_planted_delay_reads_back(stage, delay_ms):
    simulation = Simulation(**{stage: delay_ms / 1000})
    simulation.file(20, paced=False)
    simulation.all()
    report = simulation.report()
    assert report["stages"][stage]["p50_ms"] == pytest.approx(delay_ms, rel=0.01) and report["bottleneck"] == stage


def test_a_batch_that_fills_slowly_is_the_bottleneck():
    simulation = Simulation(batch_size=8, preprocess=0.001, consumer=0.02)
    simulation.file(64, paced=True)
    simulation.all()
    report = simulation.report()
    assert report["bottleneck"] == "batch" and "batch_size" in report["advice"][0]


def test_advice_gives_the_rate_that_a_slow_model_can_take():
    simulation = Simulation(consumer=0.1)
    simulation.file(60, paced=True)
    simulation.all()
    report = simulation.report()
    assert "consumer" in report["verdict"] and "on file, since" in report["verdict"]
    assert "can take 10.0 frames a second, and the sources give 30" in report["advice"][0]


@pytest.mark.parametrize("realtime", [False, True])
@pytest.mark.parametrize("stage", ["decode", "preprocess", "transfer", "consumer", "save"])
def test_a_bottleneck_planted_in_a_real_run_is_named(short, tmp_path, monkeypatch, stage, realtime):
    def slowed(function):
        return lambda *arguments: time.sleep(0.04) or function(*arguments)

    places = {
        "decode": (Decoder, "_decode"),
        "preprocess": (buffers._CpuBuffer, "prepare"),
        "transfer": (buffers.BatchBuffer, "finish"),
        "save": (GridSink, "write"),
    }
    if stage in places:
        monkeypatch.setattr(*places[stage], slowed(getattr(*places[stage])))
    with streampipe.Pipeline(short, size=32, end=0.8, realtime=realtime, output=tmp_path) as pipe:
        for batch in pipe:
            pipe.save(batch)
            time.sleep(0.04 * (stage == "consumer"))
    assert pipe.report().bottleneck == stage and f"The bottleneck is {stage}" in str(pipe.report())


def test_a_week_makes_a_report_and_a_page_of_bounded_size():
    week = streampipe.Report(
        merge([report_of(np.resize([5, 9, 80], 3000), f"camera {i}", every_s=201.6) for i in range(16)])
    )
    assert week.to_dict()["duration_s"] == pytest.approx(7 * 86400) and len(week.to_html()) < 7_000_000
    assert all(200 < len(curves["max"]) <= 401 for curves in week.to_dict()["timeline"]["sources"].values())


def test_the_json_has_the_contracts_keys_and_opens_again(short, tmp_path):
    report = play(short, fps=10)[1]
    assert report["version"] == 1 and report["duration_s"] > 0
    assert {key: report["sources"]["short.mp4"][key] for key in ("read", "delivered", "dropped", "reconnects")} == {
        "read": 60,
        "delivered": 20,
        "dropped": {"sampled": 40},
        "reconnects": 0,
    }
    assert set(report["stages"]["decode"]) >= {
        "count",
        "p50_ms",
        "p95_ms",
        "p99_ms",
        "max_ms",
        "budget_ms",
        "breaches",
        "wait_ms",
        "work_ms",
    }
    streampipe.Report(report).save(tmp_path / "a.json")
    assert (
        streampipe.Report.load(tmp_path / "a.json").to_dict()
        == json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
        == report
    )


def test_a_report_with_only_the_contracts_keys_opens(tmp_path):
    stage = {
        "count": 302,
        "p50_ms": 3.1,
        "p95_ms": 5.0,
        "p99_ms": 7.9,
        "max_ms": 14.2,
        "budget_ms": 33.3,
        "breaches": 0,
    }
    source = {"read": 302, "delivered": 290, "dropped": {"budget": 12}, "reconnects": 0}
    (path := tmp_path / "a.json").write_text(
        json.dumps(
            {
                "version": 1,
                "duration_s": 10.1,
                "bottleneck": "decode",
                "sources": {"a": source},
                "stages": {"decode": stage},
            }
        ),
        "utf-8-sig",
    )
    report = streampipe.Report.load(path)
    assert "12 budget" in str(report) and "12 budget" in report.to_html()


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "Expecting value"), ("[]", "list"), ('{"version": 2}', "version 2"), ('{"version": 1}', "duration_s")],
)
def test_what_is_no_report_says_why(tmp_path, text, cause):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(streampipe.SourceError, match=f"a.json: not a report.*{cause}"):
        streampipe.Report.load(path)


def test_a_trace_follows_each_frame_across_threads(short, tmp_path):
    name = '"</script>\\'
    play({name: short}, trace=tmp_path / "trace.json", batch_size=3)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = {(event["tid"], event["ts"]): event for event in events if event["ph"] == "X"}
    flows = {}
    for event in events:
        if event["ph"] in "stf":
            flows.setdefault(event["id"], []).append(slices[event["tid"], event["ts"]])
    assert len(flows) == 60
    for flow in flows.values():
        assert [each["name"] for each in flow][:5] == ["decode", "preprocess", "batch", "transfer", "hand-over"]
        assert len({each["tid"] for each in flow}) > 1 and {
            (each["args"]["source"], each["args"]["index"]) for each in flow
        } == {(name, flow[0]["args"]["index"])}
    rows = sorted(slices.items())
    assert all(a[0][0] != b[0][0] or a[1]["ts"] + a[1]["dur"] <= b[1]["ts"] for a, b in itertools.pairwise(rows))


def test_a_notebook_gets_the_verdict_and_the_tables_with_no_script(short):
    report = streampipe.Report(play({"<b>door": short}, fps=10)[1])
    shown = report._repr_html_()
    assert report.to_dict()["verdict"] in shown and "&lt;b&gt;door" in shown and "not chosen by fps" in shown
    assert "<script" not in shown and len(shown) < 20_000


@given(st.sets(st.text("ab/…1 ", max_size=60), max_size=12), st.text("xy", max_size=30), st.text("xy", max_size=30))
def test_shortened_names_stay_distinct(middles, prefix, suffix):
    short = short_names([prefix + middle + suffix for middle in middles], 22)
    assert len(set(short.values())) == len(middles) and all(len(name) <= 28 for name in short.values())


def test_a_shortened_name_keeps_what_sets_it_apart():
    names = [f"rtsp://192.168.1.{host}:554/Streaming/Channels/101" for host in (20, 21)]
    assert [".20:" in short or ".21:" in short for short in short_names(names, 22).values()] == [True, True]
