"""The last seconds of a run as a report of their own, from two snapshots."""

from collections import Counter

from streampipe.reporting import histograms
from streampipe.reporting.stored import Json
from streampipe.reporting.verdict import add_verdict

_NO_STAGE = dict.fromkeys(("count", "breaches", "mean_ms", "wait_ms", "work_ms", "busy"), 0)
_NO_HISTOGRAM: Json = {"bins": [], "counts": []}


def _less(new: Json, old: Json, *keys: str) -> Json:
    return new | {key: new[key] - old.get(key, 0) for key in keys or new if key in new}


def _stage(new: Json, old: Json, new_bins: Json, old_bins: Json) -> Json | None:
    if (count := new["count"] - old["count"]) <= 0:
        return None
    counts = histograms.from_json(new_bins) - histograms.from_json(old_bins)
    max_ms = min(float(histograms.centre_ms(counts.nonzero()[0][-1])), new["max_ms"])
    stage = _less(new, old, "count", "breaches") | histograms.percentiles(counts, max_ms) | {"first_breach_s": None}
    for key in "mean_ms", "wait_ms", "work_ms":
        stage[key] = max(new[key] * new["count"] - old[key] * old["count"], 0) / count
    return stage


def _stages(new: Json, old: Json) -> Json:
    stages, seconds = {}, max(new["duration_s"] - old["duration_s"], 1e-9)
    for name, stage in new["stages"].items():
        before, bins = old["stages"].get(name, _NO_STAGE), new["histograms"]["stages"][name]
        if lately := _stage(stage, before, bins, old["histograms"]["stages"].get(name, _NO_HISTOGRAM)):
            if stage["busy"] is not None:
                busy_s = stage["busy"] * new["duration_s"] - before["busy"] * old["duration_s"]
                lately["busy"] = min(max(busy_s / seconds, 0), 1)
            stages[name] = lately
    return stages


def _source(name: str, new: Json, old: Json) -> Json:
    now, before = new["sources"][name], old["sources"].get(name, {})
    source: Json = _less(now, before, "read", "delivered", "reconnects", "down_s") | {"stages": {}}
    source["dropped"] = dict(Counter(now["dropped"]) - Counter(before.get("dropped")))
    if "upstream" in now:
        source["upstream"] = _less(now["upstream"], before.get("upstream", {}), "stalls", "lost", "breaches")
    if bins := new["histograms"]["sources"].get(name):
        earlier = before.get("stages", {}).get("total", _NO_STAGE)
        if total := _stage(
            now["stages"]["total"], earlier, bins, old["histograms"]["sources"].get(name, _NO_HISTOGRAM)
        ):
            source["stages"]["total"] = total
    return source


def since(new: Json, old: Json) -> Json:
    """It has a verdict of its own, and no histograms or curves."""
    report = new | {"duration_s": new["duration_s"] - old["duration_s"], "stages": _stages(new, old)}
    report["sources"] = {name: _source(name, new, old) for name in new["sources"]}
    report["usual_ms"] = {name: stage["p95_ms"] for name, stage in new["stages"].items()}
    if "saves" in new:
        report["saves"] = _less(new["saves"], old["saves"])
    del report["histograms"]
    add_verdict(report)
    return report
