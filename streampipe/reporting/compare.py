"""What moved between two reports."""

from typing import Any, NamedTuple

from rich.console import Group, RenderableType

from streampipe.reporting.stored import frames_lost
from streampipe.reporting.terminal import plain, table

# A smaller rise is noise, however large a share it is of a figure near zero.
_LEAST_MS = {"p50_ms": 0.25, "p99_ms": 2.0}
_LEAST_LOST_PERCENT = 0.5


class Change(NamedTuple):
    figure: str
    baseline: float | None
    new: float | None
    worse: bool


def _totals(report: dict[str, Any]) -> tuple[float, float]:
    """Frames a second, and the percentage of wanted frames that were lost."""
    sources = report["sources"].values()
    delivered = sum(source["delivered"] for source in sources)
    lost = frames_lost(report)
    return round(delivered / max(report["duration_s"], 1e-9), 2), round(100 * lost / max(lost + delivered, 1), 2)


def changes(new: dict[str, Any], old: dict[str, Any], tolerance: float) -> list[Change]:
    def rose(figure: str, before: float | None, after: float | None, least: float) -> Change:
        worse = before is not None and after is not None and after - before > max(before * tolerance, least)
        return Change(figure, before, after, worse)

    (old_fps, old_lost), (new_fps, new_lost) = _totals(old), _totals(new)
    found = [Change("frames per second", old_fps, new_fps, new_fps < old_fps * (1 - tolerance))]
    found.append(rose("frames lost (%)", old_lost, new_lost, _LEAST_LOST_PERCENT))
    for stage in old["stages"] | new["stages"]:
        for key, least in _LEAST_MS.items():
            before, after = (report["stages"].get(stage, {}).get(key) for report in (old, new))
            found.append(rose(f"{stage} {key[:3]} (ms)", before, after, least))
    return found


def render(found: list[Change], tolerance: float) -> RenderableType:
    rows = table("figure", "baseline", "new", "change", last=" ")
    for figure, before, after, worse in found:
        change = f"{after / before - 1:+.0%}" if before and after is not None else "-"
        numbers = ("-" if value is None else f"{value:,.2f}" for value in (before, after))
        rows.add_row(plain(figure), *numbers, change, plain("worse" * worse, "red"))
    worse_ones = [change.figure for change in found if change.worse]
    verdict = (
        f"Worse by more than {tolerance:.0%}: {', '.join(worse_ones)}."
        if worse_ones
        else f"Nothing is worse by more than {tolerance:.0%}."
    )
    return Group(rows, plain(""), plain(verdict, "bold"))
