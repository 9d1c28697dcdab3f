"""Names the bottleneck and says what to change, from a report's own figures."""

from collections import Counter

from streampipe.budgets.limits import STAGES, STAGES_WITHOUT_MODEL
from streampipe.reporting.stored import Json

_SATURATED = 0.8  # the share of a run that a stage's busiest thread worked


def _pipelines_stages(report: Json) -> tuple[str, ...]:
    """Any other stage in the report is a step of the caller's."""
    return STAGES if report.get("options", {}).get("model") else STAGES_WITHOUT_MODEL


def _per_frame_ms(report: Json, name: str) -> float:
    """What a stage adds to a frame. A wait is its doing only in ``batch``: elsewhere another stage caused it."""
    stage = report["stages"][name]
    frames = report["stages"].get("total", stage)["count"]
    if name in ("consumer", "model"):
        return stage["work_ms"] * stage["count"] / frames
    return stage["work_ms"] + (stage["wait_ms"] if name == "batch" else 0)


def _is_timed(report: Json) -> bool:
    return any(source["mode"] != "full speed" for source in report["sources"].values())


def _bottleneck(report: Json) -> str | None:
    """The stage that has no time to spare; if all have, the one that adds most to a frame's time."""
    stages = report["stages"]
    names = [name for name in _pipelines_stages(report) if name in stages and name != "total"]
    if report.get("options", {}).get("detect_every") == "auto":  # It is meant to be busy, and no frame waits for it.
        names = [name for name in names if name != "model"]
    if not names:
        return None
    busiest = max(names, key=lambda name: stages[name]["busy"])
    if stages[busiest]["busy"] >= _SATURATED or not _is_timed(report):
        return busiest
    return max(names, key=lambda name: _per_frame_ms(report, name))


def _worst_source(report: Json) -> str:
    """Where the breaches are, and since when."""
    breached = {
        name: [stage for stage in source.get("stages", {}).values() if stage["breaches"]]
        for name, source in report["sources"].items()
    }
    name = max(breached, key=lambda name: sum(stage["breaches"] for stage in breached[name]))
    if not breached[name]:
        return ""
    since_s = min(stage["first_breach_s"] for stage in breached[name])
    return f", {'most ' if sum(map(bool, breached.values())) > 1 else ''}on {name}, since {since_s:.1f} s"


def _sentence(report: Json) -> str:
    name, stages = report["bottleneck"], report["stages"]
    if name is None:
        return "No frames were measured."
    stage, breaches = stages[name], sum(stage["breaches"] for stage in stages.values())
    if name == "batch":
        cause = f"frames waited {stage['wait_ms']:.1f} ms for their batch to fill"
    else:
        cause = (
            f"{stage['work_ms']:.1f} ms a {'batch' if name in ('consumer', 'transfer', 'model') else 'frame'}, "
            f"busy {stage['busy']:.0%} of the time"
        )
    if breaches:
        state = f" Budgets were breached {breaches:,} time{'s' * (breaches > 1)}{_worst_source(report)}."
    else:
        state = " Every budget was met." if any(stage["budget_ms"] for stage in stages.values()) else ""
    return f"The bottleneck is {name}: {cause}.{state}"


def _model_remedy(report: Json, capacity: float) -> str:
    rates = [source["fps"] for source in report["sources"].values() if "fps" in source]
    faster = "a higher detect_every, motion, a smaller size, a smaller model, or device=cuda"
    if sum(rates) > capacity:
        share = 0.9 * capacity / len(rates)
        return (
            f"The model can take {capacity:.1f} frames a second and the sources give {sum(rates):.0f}: "
            f"set fps={int(share) or format(share, '.1g')} or less, or use {faster}."
        )
    return f"The model sets the pace, at {capacity:.1f} frames a second: try {faster}."


def _remedy(report: Json) -> str:
    name, options = report["bottleneck"], report.get("options", {})
    stage, sources = report["stages"][name], report["sources"].values()
    capacity = sum(source["delivered"] for source in sources) / max(report["duration_s"] * stage["busy"], 1e-9)
    if name == "consumer":
        offered = sum(source.get("fps", 0) for source in sources)
        own = {
            step: each
            for step, each in report["stages"].items()
            if step not in _pipelines_stages(report) and ":" not in step
        }
        largest = f" Its largest timed step is {max(own, key=lambda step: own[step]['busy'])}." if own else ""
        if offered and stage["p95_ms"]:  # Keeping up takes room for the slow batches, not just the average one.
            capacity *= min(stage["mean_ms"] / stage["p95_ms"], 1)
        if offered > capacity:
            share = capacity / sum("fps" in source for source in sources)
            return (
                f"Your code can take {capacity:.1f} frames a second and the sources give {offered:.0f}: "
                f"set fps={max(int(share * 0.9), 1)} or less, "
                f"or make it {offered / capacity:.1f} times faster.{largest}"
            )
        return (
            f"Your code sets the pace, at {capacity:.1f} frames a second: "
            f"try a larger batch_size or a smaller size.{largest}"
        )
    if name == "model":
        return _model_remedy(report, capacity)
    if name == "batch":
        return (
            f"Lower batch_size from {options.get('batch_size')}, "
            f"or let batches leave short: budget batch={stage['wait_ms'] / 2:.0f}ms."
        )
    if name == "preprocess":
        steps = {step: each for step, each in report["stages"].items() if step.startswith("preprocess:")}
        if steps:
            slowest = max(steps, key=lambda step: steps[step]["work_ms"]).partition(":")[2]
            return f"The slowest transform is {slowest}: resize before it, or move it to the GPU."
        return "Use a smaller size, the bilinear filter without antialias, or device=cuda."
    if name == "transfer":
        return "Copying to the device is slow: use dtype=float16, a smaller size or a larger batch_size."
    if name == "save":
        return "Writing cannot keep up: save fewer frames, use smaller tiles, or write to a faster disk."
    if any(source["mode"] == "live" for source in sources):
        return (
            "Decoding takes most: use the cameras' lower-resolution streams, "
            "more cores or device=cuda, or a degrade budget."
        )
    return "Decoding sets the pace: lower fps to skip frames, or add cores or a GPU."


def _advice(report: Json) -> list[str]:
    if report["bottleneck"] is None:
        return []
    stages, sources = report["stages"], report["sources"]
    dropped = sum((Counter(source["dropped"]) for source in sources.values()), Counter[str]())
    delivered = sum(source["delivered"] for source in sources.values())
    breached = any(stage["breaches"] > stage["count"] / 100 for stage in stages.values())
    lossy = dropped["stale"] + dropped["budget"] + dropped["degraded"] > delivered / 100
    busy = stages[report["bottleneck"]]["busy"]
    upstream = [frame for frame in report["slowest"] if frame["upstream_ms"] > frame["total_ms"] / 2]
    advice = []
    if len(upstream) > len(report["slowest"]) / 2 and stages["total"]["breaches"]:
        worst = upstream[0]
        advice.append(
            f"The slowest frames were up to {worst['upstream_ms']:.0f} ms late before they reached this machine: "
            f"check {worst['source']} and its network, or allow for it with a total budget."
        )
    if (
        busy >= _SATURATED
        or not _is_timed(report)
        or report["bottleneck"] == "batch"
        or ((breached or lossy) and not advice)
    ):
        advice.append(_remedy(report))
    for name, stage in stages.items():
        if (
            name != "total"
            and stage["budget_ms"]
            and stage["work_ms"] > stage["budget_ms"]
            and name != report["bottleneck"]
        ):
            advice.append(
                f"{name} works {stage['work_ms']:.1f} ms on average, "
                f"more than its whole budget of {stage['budget_ms']:g} ms."
            )
    for name, source in sources.items():
        if source["reconnects"]:
            advice.append(
                f"{name} reconnected {source['reconnects']} "
                f"time{'s' * (source['reconnects'] > 1)}: check its power and network."
            )
    if skipped := report.get("saves", {}).get("skipped"):
        advice.append(
            f"{skipped:,} saves were skipped because writing was behind: save fewer frames, or use a faster disk."
        )
    return advice[:8]


def add_verdict(report: Json) -> None:
    report["bottleneck"] = _bottleneck(report)
    report["verdict"], report["advice"] = _sentence(report), _advice(report)
