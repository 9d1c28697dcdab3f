"""Several pipelines' reports as one."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from streampipe.reporting import histograms
from streampipe.reporting.history import BUCKETS
from streampipe.reporting.stored import MOST_BREACH_EVENTS, MOST_OTHER_EVENTS, VERSION, Json, empty_sections
from streampipe.reporting.verdict import add_verdict


def _by_key(mappings: Iterable[Json]) -> dict[str, list[Any]]:
    grouped = defaultdict(list)
    for mapping in mappings:
        for key, value in mapping.items():
            grouped[key].append(value)
    return grouped


def _added(counts: Iterable[Json]) -> Json:
    return {key: sum(values) for key, values in _by_key(counts).items()}


def _stage(parts: list[Json], histogram: Json | None) -> Json:
    """Percentiles come from the merged histogram. Without one, the largest of each is an upper bound."""
    count = sum(part["count"] for part in parts)
    merged = parts[-1] | {"count": count, "breaches": sum(part["breaches"] for part in parts)}
    for key in "mean_ms", "wait_ms", "work_ms":
        merged[key] = round(sum(part[key] * part["count"] for part in parts) / count, 4)
    for key in ("p50_ms", "p95_ms", "p99_ms", "max_ms", "budget_ms", "busy", "first_breach_s"):
        if values := [part[key] for part in parts if part.get(key) is not None]:
            merged[key] = min(values) if key == "first_breach_s" else max(values)
    return merged | (histograms.percentiles(histograms.from_json(histogram), merged["max_ms"]) if histogram else {})


def _source(parts: list[Json], histogram: Json | None) -> Json:
    merged: Json = parts[-1] | {key: sum(part[key] for part in parts) for key in ("read", "delivered", "reconnects")}
    merged |= {key: _added(part[key] for part in parts) for key in ("dropped", "decoders")}
    merged["errors"] = list(dict.fromkeys(error for part in parts for error in part["errors"]))
    if models := [part["model"] for part in parts if "model" in part]:  # Its rates and its mean age are the latest.
        merged["model"] = models[-1] | {key: sum(each[key] for each in models) for key in ("calls", "carried", "still")}
        merged["model"]["box_age_max_ms"] = max(each["box_age_max_ms"] for each in models)
    if "down_s" in merged:
        merged["down_s"] = sum(part.get("down_s", 0) for part in parts)
    if stages := _by_key(part.get("stages", {}) for part in parts):
        merged["stages"] = {name: _stage(each, histogram if name == "total" else None) for name, each in stages.items()}
    return merged


def _curves(parts: list[tuple[Json, float, float]], bucket_s: float) -> Json:
    """Each part has its curves, its bucket's width and its start. Where parts overlap, the worst one shows."""
    merged: dict[str, list[Any]] = defaultdict(list)
    for curves, width_s, start_s in parts:
        for name, values in curves.items():
            for i, value in enumerate(values):
                at, curve = int((start_s + i * width_s) / bucket_s), merged[name]
                curve += [0 if name == "breaches" else None] * (at + 1 - len(curve))
                if value is not None:
                    curve[at] = curve[at] + value if name == "breaches" else max(curve[at] or 0, value)
    return dict(merged)


def _shifted(report: Json, start_s: float) -> Json:
    def stages(each: Json) -> Json:
        return {
            n: s | {"first_breach_s": None if s["first_breach_s"] is None else s["first_breach_s"] + start_s}
            for n, s in each.items()
        }

    return report | {
        "stages": stages(report["stages"]),
        "sources": {
            name: s | ({"stages": stages(s["stages"])} if "stages" in s else {})
            for name, s in report["sources"].items()
        },
        "events": [event | {"time_s": round(event["time_s"] + start_s, 3)} for event in report["events"]],
        "slowest": [frame | {"at_s": round(frame["at_s"] + start_s, 3)} for frame in report["slowest"]],
    }


def _latest_events(events: list[Json]) -> list[Json]:
    events = sorted(events, key=lambda event: event["time_s"])
    breaches = [event for event in events if event["kind"] == "breach"][-MOST_BREACH_EVENTS:]
    others = [event for event in events if event["kind"] != "breach"][-MOST_OTHER_EVENTS:]
    return sorted(breaches + others, key=lambda event: event["time_s"])


def _run_state(reports: list[Json]) -> Json:
    """What is wrong with any part is wrong with the whole."""
    waits = _by_key(report.get("waiting_s", {}) for report in reports)
    state: Json = {"waiting_s": {stage: max(seconds) for stage, seconds in waits.items()}}
    if failures := [report["failure"] for report in reports if "failure" in report]:
        state["failure"] = failures[0]
    if steps := {str(step): step for report in reports for step in report.get("fallbacks", ())}:
        state["fallbacks"] = list(steps.values())
    return state


def merge(reports: list[Json], starts_s: list[float] | None = None) -> Json:
    """``starts_s`` says when each began. A source that appears in several has its counts added up."""
    starts_s = starts_s or [0.0] * len(reports)
    reports = [_shifted(report, start_s) for report, start_s in zip(reports, starts_s, strict=True)]
    duration_s = max(
        (start_s + report["duration_s"] for report, start_s in zip(reports, starts_s, strict=True)), default=0.0
    )
    merged: Json = {"version": VERSION, "bottleneck": None} | (reports[-1] if reports else {}) | empty_sections()
    merged["duration_s"] = round(duration_s, 4)
    for kind, combine in ("stages", _stage), ("sources", _source):
        for name, parts in _by_key(report["histograms"][kind] for report in reports).items():
            merged["histograms"][kind][name] = histograms.to_json(
                np.sum([histograms.from_json(part) for part in parts], axis=0)
            )
        merged[kind] = {
            name: combine(parts, merged["histograms"][kind].get(name))
            for name, parts in _by_key(r[kind] for r in reports).items()
        }
    for section, kinds in ("timeline", ("stages", "sources")), ("queues", ("depths",)):
        bucket_s = merged[section]["bucket_s"] = max([report[section]["bucket_s"] for report in reports], default=1)
        while bucket_s * BUCKETS < duration_s:
            bucket_s = merged[section]["bucket_s"] = 2 * bucket_s
        for kind in kinds:
            placed = (
                {name: (curves, report[section]["bucket_s"], start_s) for name, curves in report[section][kind].items()}
                for report, start_s in zip(reports, starts_s, strict=True)
            )
            merged[section][kind] = {name: _curves(parts, bucket_s) for name, parts in _by_key(placed).items()}
    if saves := _added(report.get("saves", {}) for report in reports):
        merged["saves"] = saves
    merged["event_counts"] = dict(sum((Counter(report["event_counts"]) for report in reports), Counter[str]()))
    merged["events"] = _latest_events([event for report in reports for event in report["events"]])
    merged |= _run_state(reports)
    merged["slowest"] = sorted(
        (frame for report in reports for frame in report["slowest"]), key=lambda frame: -frame["total_ms"]
    )[:10]
    add_verdict(merged)
    return merged
