"""What is wrong with a run, the gravest first, from a report's own figures."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from streampipe.reporting.spelling import counted, listed
from streampipe.reporting.stored import Json, frames_lost, losses, share_lost

MOST_LOST = 0.01  # of a live source's frames. Fewer are told, but are no trouble.
_MOST_BREACHED, _FEWEST_BREACHES = 0.01, 3  # of a default budget
_SHORTEST_STALL_S, _STALL_FACTOR = 3.0, 3  # The second multiplies the stage's own p95.


class Finding(NamedTuple):
    trouble: str  # failed, camera, stalled, lost or late
    sentence: str
    is_fatal: bool = False  # No frames are getting through.


def _sentence(text: str) -> str:
    return text.strip().partition("\n")[0].rstrip(".") + "."


def _failures(report: Json) -> Iterator[Finding]:
    sources = report["sources"]
    failed = [source for source in sources.values() if source["errors"] and source["mode"] != "live"]
    if len(failed) > 1:
        first = _sentence(failed[0]["errors"][0])
        is_fatal = not any(source["delivered"] for source in sources.values())
        yield Finding("failed", f"{len(failed):,} of {len(sources):,} sources failed. The first: {first}", is_fatal)
    if failure := report.get("failure"):
        if len(failed) <= 1 or "problems with the sources" not in failure:
            yield Finding("failed", f"The run failed: {_sentence(failure)}", True)
    elif len(failed) == 1:
        yield Finding("failed", f"A source failed: {_sentence(failed[0]['errors'][0])}", len(sources) == 1)


def camera_state(source: Json) -> str:
    """A report may be from before ``state`` was stored."""
    if "state" in source or source["mode"] != "live":
        return source.get("state", "failed" if source["errors"] else "ok")
    return "failed" if source["errors"] else "connected" if source["delivered"] else "never connected"


def camera_cause(name: str, source: Json) -> str:
    """Why it gives no picture, without its name."""
    cause = source["errors"][0] if source["errors"] else source.get("cause", "")
    return re.sub(rf"^{re.escape(name)}(?:: | \((.*?)\)(: ))", r"\1\2", cause)


def _cameras(report: Json) -> Iterator[Finding]:
    cameras = {name: source for name, source in report["sources"].items() if source["mode"] == "live"}
    states = {name: camera_state(source) for name, source in cameras.items()}
    is_fatal = "connected" not in states.values() and "ended" not in states.values()
    wordings = {
        "failed": ("has failed", "have failed"),
        "down": ("is down", "are down"),
        "never connected": ("never connected",) * 2,
        "connecting": ("has not connected yet", "have not connected yet"),
    }
    for state, wording in wordings.items():
        if names := [name for name in states if states[name] == state]:
            cause = camera_cause(names[0], cameras[names[0]])
            cause = f"{names[0]}: {cause}" if cause and len(names) > 1 else cause
            text = f"{listed(names)} {wording[len(names) > 1]}" + f": {cause}" * bool(cause)
            yield Finding("camera", f"Camera{'s' * (len(names) > 1)} {_sentence(text)}", is_fatal)


def _stalls(report: Json) -> Iterator[Finding]:
    texts = {"model": "The model has not returned", "consumer": "The caller has stopped taking batches: none was taken"}
    for name, seconds in report.get("waiting_s", {}).items():
        usual_s = (report.get("usual_ms", {}).get(name) or report["stages"].get(name, {}).get("p95_ms", 0)) / 1000
        if seconds >= max(_SHORTEST_STALL_S, _STALL_FACTOR * usual_s):
            yield Finding("stalled", f"{texts[name]} for {seconds:,.0f} s.", True)


def _outages(report: Json) -> Iterator[Finding]:
    if back := {name: source for name, source in report["sources"].items() if source["reconnects"]}:
        times = counted(sum(source["reconnects"] for source in back.values()), "time")
        down_s = sum(source.get("down_s", 0) for source in back.values())
        length = f", for {down_s:,.1f} s in all" * bool(down_s)
        yield Finding(
            "camera", f"Camera{'s' * (len(back) > 1)} {listed(list(back))} went down and came back {times}{length}."
        )


def _most_on(counts: dict[str, int]) -> str:
    counts = {name: count for name, count in counts.items() if count}
    return f", {'most ' * (len(counts) > 1)}on {max(counts, key=lambda name: counts[name])}" if counts else ""


def _losses(report: Json) -> Iterator[Finding]:
    sources = report["sources"]
    if any(share_lost(source) > MOST_LOST * (source["mode"] == "live") for source in sources.values()):
        reasons = sum((Counter(losses(source)) for source in sources.values()), Counter[str]())
        wanted = reasons.total() + sum(source["delivered"] for source in sources.values())
        why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        where = _most_on({name: sum(losses(source).values()) for name, source in sources.items()})
        yield Finding("lost", f"{frames_lost(report):,} of {counted(wanted, 'frame')} were lost ({why}){where}.")
    saves = report.get("saves", {})
    if (skipped := saves.get("skipped", 0)) > MOST_LOST * saves.get("saved", 0):
        yield Finding("lost", f"{skipped:,} of {counted(skipped + saves['saved'], 'save')} were skipped.")


def is_default(report: Json, name: str) -> bool:
    given = report.get("options", {}).get("budgets", {})
    return report["stages"][name].get("budget_is_default", name not in given)


def breached(report: Json) -> list[str]:
    """Any budget that the user set. Of the defaults only ``total``, and only if it happens again and again."""
    stages = report["stages"]
    names = [name for name, stage in stages.items() if stage["breaches"] and not is_default(report, name)]
    if (total := stages.get("total")) and is_default(report, "total"):
        names += ["total"] * (total["breaches"] >= max(_FEWEST_BREACHES, _MOST_BREACHED * total["count"]))
    return names


def _breaches(report: Json) -> Iterator[Finding]:
    for name in breached(report):
        stage = report["stages"][name]
        counts = {
            camera: source.get("stages", {}).get(name, {}).get("breaches", 0)
            for camera, source in report["sources"].items()
        }
        since = "" if stage["first_breach_s"] is None else f", since {stage['first_breach_s']:.1f} s"
        yield Finding(
            "late",
            f"{'The default' if is_default(report, name) else 'Your'} {name} budget of {stage['budget_ms']:.4g} ms "
            f"was breached {counted(stage['breaches'], 'time')} in {stage['count']:,}{_most_on(counts)}{since}.",
        )


def find_troubles(report: Json) -> list[Finding]:
    return [found for look in (_failures, _cameras, _stalls, _outages, _losses, _breaches) for found in look(report)]
