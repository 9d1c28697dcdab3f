"""What to change. The first setting that a piece of advice gives is one that ends the trouble."""

import decimal
import math
from collections.abc import Iterator

from streampipe.reporting.bottleneck import SATURATED, late_upstream, users_stages
from streampipe.reporting.findings import MOST_LOST, breached, is_default
from streampipe.reporting.spelling import counted, listed, spelt, spelt_budget
from streampipe.reporting.stored import Json, is_timed

_SAFE_LOAD = 0.7  # Frames do not come evenly, so a stage that is busier than this still loses some.
_BUDGET_MARGIN = 1.25
_LEAST_FPS = 0.001


def _rounded(value: float, rounding: str) -> float:
    """To two digits, or one if it is under 10."""
    return float(decimal.Context(1 + (value >= 10), rounding).create_decimal(f"{value:.6g}"))


def _roomy_budget(report: Json, name: str, least_ms: float = 0.0) -> str:
    stage = report["stages"][name]
    ms = _rounded(max(stage["max_ms"], least_ms, 0.001) * _BUDGET_MARGIN, decimal.ROUND_CEILING)
    return spelt_budget(name, ms, stage.get("action") or "warn")


def _rates(report: Json) -> list[float]:
    sources = report["sources"].values()
    return [source["fps"] for source in sources if "fps" in source and source["read"]]


def _capacity(report: Json, name: str) -> float:
    """Frames a second, if the stage were busy all of the time."""
    frames = sum(source["delivered"] for source in report["sources"].values())
    if name == "save":
        saves = report["saves"]
        frames *= saves["saved"] / max(saves["saved"] + saves["skipped"], 1)
    return max(frames / max(report["duration_s"] * report["stages"][name]["busy"], 1e-9), 1e-3)


def _lower_fps(report: Json, name: str) -> str:
    """Keeping up takes room for the slow calls, not just the average one."""
    stage, rates = report["stages"][name], _rates(report)
    slow_ms = stage["p95_ms"] - stage["wait_ms"] if stage["wait_ms"] < stage["work_ms"] / 10 else stage["work_ms"]
    steady = _capacity(report, name) * min(stage["work_ms"] / max(slow_ms, 1e-3), 1)
    fps = _rounded(max(_SAFE_LOAD * min(steady / len(rates), max(rates)), _LEAST_FPS), decimal.ROUND_FLOOR)
    return spelt("fps", int(fps) if fps >= 1 else fps)


def _overload(report: Json, name: str, subject: str) -> str:
    capacity, offered = _capacity(report, name), sum(_rates(report))
    return f"{subject} can take {capacity:.1f} frames a second, and the sources give {offered:.3g}"


def _lighter_model(report: Json) -> str:
    options = report.get("options", {})
    remedies = [f"{spelt('motion', True)} if the scene is often still"] * (not options.get("motion"))
    remedies += [f"a smaller {spelt('size')}", "a smaller model"]
    remedies += [spelt("device", "cuda")] * ("cuda" not in str(options.get("device")))
    return ", ".join(remedies[:-1]) + f" or {remedies[-1]}"


def _for_model(report: Json) -> str:
    options = report.get("options", {})
    may_skip = not options.get("clip")
    if not _rates(report):
        every = spelt("detect_every", max(5, 2 * int(options.get("detect_every", 1))))
        pace = f"The model sets the pace, at {_capacity(report, 'model'):.1f} frames a second"
        carry = f"{every} to carry its boxes through the frames between, " * may_skip
        return f"{pace}: try {carry}{_lighter_model(report)}."
    keep = f"use {spelt('detect_every', 'auto')} to keep every frame and carry the boxes between, or " * may_skip
    return (
        f"{_overload(report, 'model', 'The model')}: {keep}set {_lower_fps(report, 'model')}. "
        f"It has less to do with {_lighter_model(report)}."
    )


def _for_users_code(report: Json, name: str) -> str:
    stages, subject = report["stages"], "Your code" if name == "consumer" else f"Your stage {name}"
    steps = [step for step in users_stages(report) if not stages[step].get("own_thread")] * (name == "consumer")
    largest = f" Its largest timed step is {max(steps, key=lambda step: stages[step]['busy'])}." if steps else ""
    if not _rates(report):
        return f"{subject} sets the pace, at {_capacity(report, name):.1f} frames a second.{largest}"
    hand_over = " If it runs a detector, give that to the pipeline as model, which can skip frames with detect_every."
    hand_over *= not report.get("options", {}).get("model")
    return f"{_overload(report, name, subject)}: set {_lower_fps(report, name)}, or make it faster.{largest}{hand_over}"


def _for_decoding(report: Json) -> str:
    options = report.get("options", {})
    remedies = [f"{spelt('deblock', False)}, which is faster and a little less exact"] * options.get("deblock", True)
    remedies += ["more cores"] + [spelt("device", "cuda")] * ("cuda" not in str(options.get("device")))
    if not is_timed(report):
        return f"Decoding sets the pace: try {', '.join(remedies)}, or a lower {spelt('fps')} to skip frames."
    total_ms = report["stages"].get("total", {}).get("budget_ms") or 100
    return (
        f"Decoding cannot keep up: use fewer or lower-resolution streams, {', or '.join(remedies)}. "
        f"With {spelt_budget('total', math.ceil(total_ms), 'degrade')}, sources give up frames to stay on time."
    )


def _for_preprocessing(report: Json) -> str:
    stages = report["stages"]
    slower = (
        f"{_overload(report, 'preprocess', 'Preprocessing')}: set {_lower_fps(report, 'preprocess')}. "
        if _rates(report)
        else ""
    )
    if steps := [step for step in stages if step.startswith("preprocess:")]:
        slowest = max(steps, key=lambda step: stages[step]["work_ms"]).partition(":")[2]
        return f"{slower}The slowest transform is {slowest}: resize before it, or move it to the GPU."
    remedies = f"a smaller {spelt('size')}, {spelt('antialias', False)} or {spelt('device', 'cuda')}"
    return f"{slower}It is quicker with {remedies}."


def _for_saving(report: Json) -> str:
    lighter = "JSON Lines and grids cost far less than video or full-size pictures."
    if not _rates(report):
        return f"Saving sets the pace, at {_capacity(report, 'save'):.1f} frames a second: save fewer frames. {lighter}"
    return f"{_overload(report, 'save', 'Saving')}: set {_lower_fps(report, 'save')}, or save fewer frames. {lighter}"


def _for_bottleneck(report: Json) -> str:
    match name := report["bottleneck"]:
        case "model" if name not in users_stages(report):
            return _for_model(report)
        case "decode":
            return _for_decoding(report)
        case "preprocess":
            return _for_preprocessing(report)
        case "save" if "saves" in report:
            return _for_saving(report)
        case "batch":
            one_each = spelt("batch_size", max(len(_rates(report)), 1))
            return f"Batches fill slowly: set {one_each}, one frame for each source."
        case "transfer":
            return f"Copying to the device is slow: use {spelt('dtype', 'float16')} or a smaller {spelt('size')}."
    return _for_users_code(report, name)


def _for_cameras(report: Json) -> Iterator[str]:
    sources = report["sources"]
    if names := late_upstream(report):
        longest_ms = max(sources[name]["upstream"]["longest_ms"] for name in names)
        yield (
            f"Check {listed(names)} and the network on the way. To keep the frames of a stall, "
            f"allow for it with {_roomy_budget(report, 'total', longest_ms)}."
        )
    if names := [name for name, each in sources.items() if each["reconnects"] or each.get("state") == "down"]:
        yield f"Check the power and the network of {listed(names)}."
    damaged = {name: each["dropped"].get("corrupt", 0) for name, each in sources.items() if each["mode"] == "live"}
    if names := [name for name, count in damaged.items() if count > MOST_LOST * sources[name]["delivered"]]:
        is_udp = report.get("options", {}).get("transport") == "udp"
        remedy = f"use {spelt('transport', 'tcp')}" if is_udp else "check the network, or lower the bit rate"
        yield f"Packets from {listed(names)} were lost or damaged: {remedy}."


def _is_overloaded(report: Json) -> bool:
    """Whether frames come faster than they can be dealt with, rather than each taking longer than a budget."""
    stages, sources = report["stages"], report["sources"].values()
    if stages[report["bottleneck"]]["busy"] >= SATURATED or not is_timed(report):
        return True
    overtaken = sum(source["dropped"].get(why, 0) for source in sources for why in ("stale", "degraded"))
    is_losing = overtaken > MOST_LOST * sum(source["delivered"] for source in sources)
    is_late = "total" in breached(report) and is_default(report, "total")
    return (is_losing or is_late or report["bottleneck"] == "batch") and not late_upstream(report)


def _for_budgets(report: Json, *, is_overloaded: bool) -> Iterator[str]:
    """Under overload a timed frame's wait says nothing of what it needs. Its work still does."""
    for name in breached(report):
        stage = report["stages"][name]
        is_too_tight = stage["work_ms"] > stage["budget_ms"] or not (is_overloaded and is_timed(report))
        if is_too_tight and not is_default(report, name) and not late_upstream(report):
            yield (
                f"{name} takes {stage['p50_ms']:.3g} ms as a rule and up to {stage['max_ms']:.3g}: "
                f"make it quicker, or allow that with {_roomy_budget(report, name)}."
            )


def _for_outputs(report: Json) -> Iterator[str]:
    saves = report.get("saves", {})
    unpublished = saves.get("unpublished", 0)
    if unpublished:
        yield f"{counted(unpublished, 'frame')} could not be published: check the server that the events name."
    is_behind = saves.get("skipped", 0) - unpublished > MOST_LOST * saves.get("saved", 0)
    if is_behind and "save" in report["stages"] and not (report["bottleneck"] == "save" and _is_overloaded(report)):
        yield _for_saving(report)


def advise(report: Json) -> list[str]:
    advice = list(_for_cameras(report))
    if report["bottleneck"]:
        is_overloaded = _is_overloaded(report)
        advice += [_for_bottleneck(report)] if is_overloaded else []
        advice += _for_budgets(report, is_overloaded=is_overloaded)
    return [*advice, *_for_outputs(report)]
