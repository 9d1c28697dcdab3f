"""Which stage is to blame, from a report's own figures."""

from collections import Counter

from streampipe.budgets.limits import STAGES, STAGES_WITHOUT_MODEL
from streampipe.reporting.stored import Json, frames_lost, is_timed

SATURATED = 0.8  # the share of a run that a stage's busiest thread worked
_ON_ONE_POOL = ("preprocess", "transfer")
_PER_BATCH = ("consumer", "transfer", "model")


def users_stages(report: Json) -> list[str]:
    """Those that were timed with ``pipe.stage``."""
    ours = STAGES if report.get("options", {}).get("model") else STAGES_WITHOUT_MODEL
    return [name for name in report["stages"] if name not in ours and ":" not in name]


def candidates(report: Json) -> list[str]:
    """A step on the caller's own thread is a part of ``consumer``. One on another thread is a stage like any other."""
    stages, users = report["stages"], users_stages(report)
    names = [name for name in stages if name in STAGES and name not in (*users, "total")]
    if report.get("options", {}).get("detect_every") == "auto":  # It is meant to be busy, and no frame waits for it.
        names = [name for name in names if name != "model"]
    return [name for name in users if stages[name].get("own_thread")] + names


def _per_frame_ms(report: Json, name: str) -> float:
    """What a stage adds to a frame's time: its work, the queue before it, and what it holds up further back."""
    stages = report["stages"]
    stage, held = stages[name], stages.get(f"wait:{name}", {"count": 0, "wait_ms": 0})
    frames = stages.get("total", stage)["count"]
    calls_per_frame = stage["count"] / frames if name in ("consumer", "model") else 1
    wait_ms = stage["wait_ms"]
    if name in _ON_ONE_POOL:  # Their queue is put down to the one that works more.
        pool = [stages[each] for each in _ON_ONE_POOL if each in stages]
        wait_ms = sum(each["wait_ms"] for each in pool) * (stage is max(pool, key=lambda each: each["busy"]))
    return (stage["work_ms"] + wait_ms) * calls_per_frame + held["wait_ms"] * held["count"] / frames


def find_bottleneck(report: Json) -> str | None:
    """The stage that has no time to spare; if all have, the one that adds most to a frame's time."""
    stages, names, users = report["stages"], candidates(report), users_stages(report)
    if not names:
        return None
    busiest = max(names, key=lambda name: stages[name]["busy"])
    if busiest == "consumer":  # It may only be waiting to hand its batches to a thread of the user's.
        busiest = next((name for name in names if name in users and stages[name]["busy"] >= SATURATED), busiest)
    if stages[busiest]["busy"] >= SATURATED or not is_timed(report):
        return busiest
    return max([name for name in names if name not in users] or names, key=lambda name: _per_frame_ms(report, name))


def late_upstream(report: Json) -> list[str]:
    """The cameras whose stalls account for most of what went wrong, the worst first. Usually there are none."""
    stalls = {name: source["upstream"] for name, source in report["sources"].items() if "upstream" in source}
    lost = frames_lost(report)
    harm = Counter({name: each["lost"] + each["breaches"] for name, each in stalls.items()})
    is_busy = report["bottleneck"] and report["stages"][report["bottleneck"]]["busy"] >= SATURATED
    if is_busy or 2 * harm.total() <= lost + sum(stage["breaches"] for stage in report["stages"].values()):
        return []
    return [name for name, count in harm.most_common() if count]


def describe_bottleneck(report: Json) -> str:
    name = report["bottleneck"]
    stage = report["stages"][name]
    if name == "batch":
        return f"The bottleneck is batch: frames waited {stage['wait_ms']:.1f} ms for their batch to fill."
    unit = "call" if name in users_stages(report) else "batch" if name in _PER_BATCH else "frame"
    return f"The bottleneck is {name}: {stage['work_ms']:.1f} ms a {unit}, busy {stage['busy']:.0%} of the time."
