"""From the recorder's state to the report's JSON form, which docs/reports.md describes."""

import dataclasses
import math

from streampipe.budgets.policy import BudgetPolicy
from streampipe.reporting import histograms
from streampipe.reporting.recorder import Recorder
from streampipe.reporting.stored import VERSION, Json, empty_sections
from streampipe.reporting.verdict import add_verdict
from streampipe.runtime.state import ModelCounts, SourceState


def _summary(recorder: Recorder, series: list[int]) -> Json:
    history = recorder.history
    count, time_ms, wait_ms, work_ms, breaches = history.sums[:, series].sum(axis=(1, 2)).tolist()
    (breached,) = history.sums[4, series].sum(axis=0).nonzero()
    return {
        "count": int(count),
        **histograms.percentiles(recorder.histograms.counts(series), float(history.peaks[series].max())),
        "mean_ms": round(time_ms / count, 4),
        "wait_ms": round(wait_ms / count, 4),
        "work_ms": round(work_ms / count, 4),
        "breaches": int(breaches),
        "first_breach_s": float(breached[0] * history.width_s) if len(breached) else None,
    }


def _curves(recorder: Recorder, series: list[int]) -> Json:
    breaches = recorder.history.sums[4, series, : recorder.history.used].sum(axis=0)
    return recorder.history.curves(series) | {"breaches": breaches.astype(int).tolist()}


def _stage(recorder: Recorder, policy: BudgetPolicy, stage: str, series: list[int]) -> Json:
    meter = policy.meter
    timed = [state for state in meter.states if state.timed] or [SourceState("")]
    limits = [policy.limits.limit(stage, state) for state in timed]
    seconds, action = min(limits)  # Defaults differ from source to source; this is the tightest.
    busy_s = {thread: seconds for (name, thread), seconds in recorder.busy_s.items() if name == stage}
    busiest = max(busy_s, key=lambda thread: busy_s[thread])
    is_users = stage not in policy.limits.stages and ":" not in stage
    own_thread = {"own_thread": ("consumer", busiest) not in recorder.busy_s} if is_users else {}
    has_work = stage != "total" and not stage.startswith("wait:")
    return (
        _summary(recorder, series)
        | own_thread
        | {
            "budget_ms": round(seconds * 1000, 3) if seconds < math.inf else None,
            "action": action if seconds < math.inf else None,
            "budget_is_default": seconds < math.inf and stage not in policy.limits.explicit,
            "busy": round(min(busy_s[busiest] / max(meter.elapsed_s, 1e-9), 1), 9) if has_work else None,
        }
    )


def _model(counts: ModelCounts, elapsed_s: float) -> Json:
    return {
        "calls": counts.calls,
        "carried": counts.carried,
        "still": counts.still,
        "calls_per_s": round(counts.calls / max(elapsed_s, 1e-9), 3),
        "box_age_mean_ms": round(1000 * counts.total_age_s / max(counts.aged, 1), 3),
        "box_age_max_ms": round(1000 * counts.oldest_s, 3),
    }


def _camera(state: SourceState, is_starting: bool) -> Json:
    if state.errors or state.removed or state.ended:
        word = "failed" if state.errors else "removed" if state.removed else "ended"
    elif state.connected or state.ever_connected:
        word = "connected" if state.connected else "down"
    else:
        word = "connecting" if is_starting and not state.has_trouble else "never connected"
    camera: Json = {"connected": state.connected, "state": word, "down_s": round(state.down_s, 3)}
    if word in ("down", "never connected"):
        camera["cause"] = state.unreached or f"{state.name}: it gave no picture"
    if (upstream := state.upstream).stalls:
        camera["upstream"] = {"stalls": upstream.stalls, "lost": upstream.lost, "breaches": upstream.breaches}
        camera["upstream"]["longest_ms"] = round(upstream.longest_s * 1000, 1)
    return camera


def _sources(states: list[SourceState], elapsed_s: float = 0.0, *, is_running: bool = False) -> dict[str, Json]:
    """A name that was removed and added again stays one source."""
    sources: dict[str, Json] = {}
    for state in states:
        source = sources.setdefault(
            state.name, {"read": 0, "delivered": 0, "dropped": {}, "reconnects": 0, "errors": []}
        )
        for key in "read", "delivered", "reconnects":
            source[key] += getattr(state, key)
        for reason, count in state.dropped.items():
            source["dropped"][reason] = source["dropped"].get(reason, 0) + count
        source["errors"] += state.errors
        source["mode"] = "live" if state.live else "paced" if state.timed else "full speed"
        source["decoders"] = dict(state.decoders)
        if state.timed:
            source |= {
                "fps": round(1 / state.interval_s, 3),
                "priority": state.priority,
                "degrade_level": state.shed_level,
                "is_rough": state.is_rough,
            }
        if state.live:
            source.pop("cause", None)
            source |= _camera(state, is_running)
        if state.model:
            source["model"] = _model(state.model, elapsed_s)
        if state.reader:
            source["reader"] = state.reader
    return sources


def of_nothing(problems: dict[str, str | None], failure: str) -> Json:
    """For a run that could not start, from each source's name and what is wrong with it, if anything."""
    sources = _sources([SourceState(name, errors=[problem] if problem else []) for name, problem in problems.items()])
    report = {
        "version": VERSION,
        "duration_s": 0.0,
        "failure": failure,
        "bottleneck": None,
        "sources": sources,
        "stages": {},
        **empty_sections(),
    }
    add_verdict(report)
    return report


def snapshot(recorder: Recorder, policy: BudgetPolicy, context: Json, *, brief: bool = False) -> Json:
    """``context`` holds the sections that others know, such as the options. A ``brief`` one has no curves."""
    meter = policy.meter
    with meter.lock:  # Only for the copy: frames wait for this lock.
        recorder, spans, sources = (
            recorder.copy(),
            meter.spans[:],
            _sources(meter.states, meter.elapsed_s, is_running=meter.ended_s is None),
        )
    if spans:  # into the copy, so that an interrupt here harms nothing
        recorder.record(spans)
    by_stage: dict[str, list[int]] = {stage: [] for stage in policy.limits.stages}
    cameras = {}
    for (stage, source), series in recorder.series.items():
        by_stage.setdefault(stage, []).append(series)
        if source is not None and (stage == "total" or not brief):
            sources[source].setdefault("stages", {})[stage] = _summary(recorder, [series])
            if stage == "total":
                cameras[source] = [series]
    by_stage = {stage: series for stage, series in by_stage.items() if series}
    report: Json = {
        "version": VERSION,
        "duration_s": round(meter.elapsed_s, 4),
        "status": "ok",
        "trouble": None,
        "bottleneck": None,
        "verdict": "",
        "advice": [],
    }
    report |= {
        "sources": sources,
        "stages": {stage: _stage(recorder, policy, stage, series) for stage, series in by_stage.items()},
        **context,
        **empty_sections(),
        "event_counts": dict(recorder.event_counts),
        "slowest": [frame for _, _, frame in sorted(recorder.slowest, reverse=True)],
    }
    for kind, groups in ("stages", by_stage), ("sources", cameras):
        for name, numbers in groups.items():
            report["histograms"][kind][name] = histograms.to_json(recorder.histograms.counts(numbers))
            if not brief:
                report["timeline"][kind][name] = _curves(recorder, numbers)
    if not brief:
        report["timeline"]["bucket_s"] = recorder.history.width_s
        events = sorted([*recorder.events, *recorder.breach_events], key=lambda event: event.time_s)
        report["events"] = [dataclasses.asdict(event) | {"time_s": round(event.time_s, 3)} for event in events]
        depths = {name: recorder.depths.curves([series]) for name, series in recorder.queues.items()}
        report["queues"] = {"bucket_s": recorder.depths.width_s, "depths": depths}
    add_verdict(report)
    return report
