"""The report as tables for a terminal."""

import io
import re
from collections import Counter
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from streampipe.reporting.findings import breached, is_default
from streampipe.reporting.verdict import judgement
from streampipe.runtime.text import printable

_MOST_SOURCES = 24
_VERDICT_STYLES = {"ok": "bold green", "degraded": "bold yellow", "down": "bold red"}


def table(first: str, *figures: str, last: str | None = None) -> Table:
    columns = [Column(first, overflow="fold"), *(Column(name, justify="right", no_wrap=True) for name in figures)]
    return Table(
        *columns, *([last] if last else []), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )


def plain(text: object, style: str = "") -> Text:
    """Users' text is never markup, nor a terminal's escape codes."""
    return Text(printable(str(text)), style)


def milliseconds(value: float | None) -> str:
    return (
        "-" if value is None else f"{value:.2f}" if value < 10 else f"{value:.1f}" if value < 1000 else f"{value:.0f}"
    )


def _stages(report: dict[str, Any]) -> Table:
    rows = table("stage (ms)", "count", "wait", "work", "p50", "p99", "max", "budget", "over")
    troubled = breached(report)
    for name, stage in report["stages"].items():
        times = (milliseconds(stage[f"{key}_ms"]) for key in ("wait", "work", "p50", "p99", "max"))
        breaches = Text(f"{stage['breaches']:,}", "red" if name in troubled else "")
        title = plain(name, "bold" if name == report["bottleneck"] else "")
        rows.add_row(title, f"{stage['count']:,}", *times, budget_of(report, name), breaches)
    if any(budget_of(report, name).startswith("(") for name in report["stages"]):
        rows.caption, rows.caption_justify = "Budgets in brackets are defaults.", "left"
    return rows


def budget_of(report: dict[str, Any], name: str) -> str:
    ms = report["stages"][name]["budget_ms"]
    return f"({milliseconds(ms)})" if ms and is_default(report, name) else milliseconds(ms)


def _sources(report: dict[str, Any]) -> Table:
    rows, sources = table("source", "read", "delivered", last="dropped"), list(report["sources"].items())
    if len(sources) > _MOST_SOURCES:
        rest = [source for _, source in sources[_MOST_SOURCES - 1 :]]
        together: dict[str, Any] = {key: sum(source[key] for source in rest) for key in ("read", "delivered")}
        together["dropped"] = sum((Counter(source["dropped"]) for source in rest), Counter[str]())
        sources[_MOST_SOURCES - 1 :] = [(f"{len(rest):,} more", together)]
    for name, source in sources:
        dropped = ", ".join(f"{count:,} {reason}" for reason, count in source["dropped"].items())
        rows.add_row(plain(name), f"{source['read']:,}", f"{source['delivered']:,}", plain(dropped or "-"))
    return rows


def _model(report: dict[str, Any]) -> list[RenderableType]:
    rows = table("the model on", "calls", "a second", "carried", "still", "box age, ms", "at most")
    for name, model in [(name, s["model"]) for name, s in report["sources"].items() if "model" in s][:_MOST_SOURCES]:
        counts = f"{model['calls']:,}", f"{model['calls_per_s']:.1f}", f"{model['carried']:,}", f"{model['still']:,}"
        rows.add_row(plain(name), *counts, *(milliseconds(model[f"box_age_{key}_ms"]) for key in ("mean", "max")))
    return [rows, Text()] if rows.row_count else []


def fallback_lines(report: dict[str, Any]) -> list[str]:
    return [f"Used {step['to']} in place of {step['from']}: {step['why']}." for step in report.get("fallbacks", ())]


def _verdict(text: str, status: str) -> list[Text]:
    """What happened, and on a line of its own the cause."""
    return [plain(part, _VERDICT_STYLES[status]) for part in re.split(r" (?=The bottleneck is|The cause is)", text)]


def render(report: dict[str, Any]) -> RenderableType:
    delivered, duration_s = sum(source["delivered"] for source in report["sources"].values()), report["duration_s"]
    summary = f"{delivered:,} frames in {duration_s:.2f} s ({delivered / max(duration_s, 1e-9):,.1f} fps)."
    if saves := report.get("saves"):
        summary += f" Wrote {saves['files']:,} file{'s' * (saves['files'] != 1)}; skipped {saves['skipped']:,} saves."
    status, _ = judgement(report)
    lines = [Text(summary), *map(plain, fallback_lines(report)), *_verdict(report["verdict"], status)]
    lines += map(plain, [*report.get("other_troubles", ()), *report["advice"]])
    return Group(_stages(report), Text(), _sources(report), Text(), *_model(report), *lines)


def as_text(renderable: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=100, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
