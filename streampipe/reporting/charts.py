"""The page's charts."""

import html
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import plotly.graph_objects as go

from streampipe.reporting import histograms
from streampipe.reporting.findings import is_default
from streampipe.reporting.naming import colors_of, short_names
from streampipe.reporting.stored import Json

_TYPICAL, _SPREAD, _ALARM, _QUIET = "#2563eb", "#bcd0f7", "#dc2626", "#94a3b8"
_LINES = ["#2563eb", "#059669", "#d97706", "#7c3aed", "#0891b2", "#db2777", "#65a30d", "#475569"]
_FATES = {
    "delivered": "#059669",
    "sampled": "#cbd5e1",
    "still": "#a7f3d0",
    "unclipped": "#ddd6fe",
    "stopped": "#94a3b8",
    "stale": "#f59e0b",
    "degraded": "#7c3aed",
    "budget": _ALARM,
    "corrupt": "#111827",
    "failed": "#7f1d1d",
}
_MARKS = {
    "lost": ("x", "#111827"),
    "connected": ("circle-open", "#059669"),
    "degraded": ("triangle-down", "#7c3aed"),
    "recovered": ("triangle-up", "#059669"),
}
_MOST_SOURCES, _SHOWN_AT_FIRST = 40, 8
_SHORTEST_MS = 0.01  # Less than this is drawn as this.
_NAME_LENGTH = 22


def _text(text: str) -> str:
    """Plotly reads some HTML in its labels."""
    return html.escape(text, quote=False)


def _log_axis(values: list[float], title: str) -> Json:
    """Times differ by orders of magnitude, and on a linear axis the largest would flatten all others."""
    low, high = math.log10(min(values)) - 0.2, math.log10(max(values)) + 0.2
    steps = (1, 2, 5) if high - low < 3 else (1,)
    ticks = [step * 10.0**power for power in range(math.floor(low), math.ceil(high)) for step in steps]
    return {
        "type": "log",
        "title": title,
        "range": [low, high],
        "tickvals": ticks,
        "ticktext": [f"{t:g}" for t in ticks],
    }


def _figure(traces: list[Any], height: int = 300, **layout: Any) -> go.Figure:
    legend = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"}
    look = {
        "template": "plotly_white",
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "colorway": _LINES,
        "dragmode": False,
    }
    return go.Figure(
        traces,
        {
            **look,
            "height": height,
            "legend": legend,
            "showlegend": True,
            "font_family": "system-ui, sans-serif",
            **layout,
        },
    )


def _rows(names: list[str], among: Iterable[str]) -> Json:
    short = short_names(among, _NAME_LENGTH)
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [_text(short[name]) for name in names],
        "range": [len(names) - 0.5, -0.5],
        "zeroline": False,
        "ticks": "outside",
        "tickcolor": "white",
    }


def stages(report: Json) -> go.Figure | None:
    if not (found := report["stages"]):
        return None

    def marks(title: str, key: str, marker: Json, names: Iterable[str] = found) -> go.Scatter:
        rows = {row: found[name][key] for row, name in enumerate(found) if name in names}
        x, exact = [max(ms, _SHORTEST_MS) for ms in rows.values()], list(rows.values())
        hover = "%{customdata:.3g} ms"
        return go.Scatter(
            name=title, x=x, y=list(rows), customdata=exact, mode="markers", marker=marker, hovertemplate=hover
        )

    traces = [
        marks("p50", "p50_ms", {"size": 11, "color": _TYPICAL}),
        marks("p99", "p99_ms", {"symbol": "diamond-open", "size": 10, "color": "#111827"}),
    ]
    for title, color, default in ("your budget", _ALARM, False), ("default budget", _QUIET, True):
        if names := [name for name in found if found[name]["budget_ms"] and is_default(report, name) == default]:
            traces.append(
                marks(
                    title, "budget_ms", {"symbol": "line-ns", "size": 20, "line": {"width": 3, "color": color}}, names
                )
            )
    axis = _log_axis([ms for trace in traces for ms in trace.x], "ms, on a log scale")
    spreads = [ms for pair in zip(traces[0].x, traces[1].x, strict=True) for ms in (*pair, None)]
    rows, line = [row for row in range(len(found)) for _ in range(3)], {"color": _SPREAD, "width": 7}
    traces.insert(0, go.Scatter(x=spreads, y=rows, mode="lines", line=line, showlegend=False, hoverinfo="skip"))
    return _figure(traces, 110 + 34 * len(found), xaxis=axis, yaxis=_rows(list(found), found))


def _times_s(values: list[Any], bucket_s: float) -> list[float]:
    return [(i + 0.5) * bucket_s for i in range(len(values))]


def latency(report: Json) -> go.Figure | None:
    timeline = report["timeline"]
    if not (total := timeline["stages"].get("total")):
        return None
    lines = timeline["sources"] or {"all frames": total}
    worst = sorted(lines, key=lambda name: -max(value or 0 for value in lines[name]["max"]))[:_MOST_SOURCES]
    everyone = report["sources"] if timeline["sources"] else lines
    colors, short = colors_of(everyone), short_names(everyone, _NAME_LENGTH)
    traces = [
        go.Scatter(
            name=_text(short[name]),
            x=_times_s(lines[name]["max"], timeline["bucket_s"]),
            y=[ms if ms is None else max(ms, _SHORTEST_MS) for ms in lines[name]["max"]],
            mode="lines+markers",
            marker_size=3,
            line={"width": 1.5, "color": colors[name]},
            visible=worst.index(name) < _SHOWN_AT_FIRST or "legendonly",
        )
        for name in sorted(worst)
    ]
    budget_ms = report["stages"]["total"]["budget_ms"]
    heights = [ms for trace in traces for ms in trace.y if ms] + [budget_ms] * bool(budget_ms)
    # Marks go on a strip of their own below the lines.
    breaches: dict[float, list[str]] = defaultdict(list)
    for stage, curves in timeline["stages"].items():
        for time_s, count in zip(_times_s(curves["breaches"], timeline["bucket_s"]), curves["breaches"], strict=True):
            breaches[time_s] += [f"{_text(stage)}: {count} over budget"] * bool(count)
    marks = {
        "breach": (
            [(time_s, "<br>".join(texts)) for time_s, texts in breaches.items() if texts],
            "line-ns-open",
            _ALARM,
        )
    }
    for kind, (symbol, color) in _MARKS.items():
        marks[kind] = (
            [(event["time_s"], _text(event["message"])) for event in report["events"] if event["kind"] == kind],
            symbol,
            color,
        )
    for kind, (points, symbol, color) in marks.items():
        if points:
            times_s, texts = zip(*points, strict=True)
            marker = {"symbol": symbol, "color": color, "size": 10}
            traces.append(
                go.Scatter(
                    name=kind,
                    x=times_s,
                    y=[int(kind == "breach")] * len(points),
                    yaxis="y2",
                    mode="markers",
                    marker=marker,
                    hovertext=texts,
                    hoverinfo="text",
                )
            )
    axes = {
        "xaxis": {"title": "seconds", "anchor": "y2"},
        "yaxis": _log_axis(heights, "slowest frame, ms") | {"domain": [0.17, 1]},
    }
    if budget_ms:
        span, line = [0, report["duration_s"]], {"color": _ALARM, "dash": "dash", "width": 1}
        traces.append(go.Scatter(name="budget", x=span, y=[budget_ms] * 2, mode="lines", line=line))
    return _figure(traces, 420, **axes, yaxis2={"domain": [0, 0.14], "visible": False, "range": [-0.6, 1.6]})


def tail(report: Json) -> go.Figure | None:
    traces = []
    for name, stored in report["histograms"]["stages"].items():
        counts = np.array(stored["counts"])
        shares = np.cumsum(counts[::-1])[::-1] / counts.sum()
        hover = "%{y:.2%} took %{x:.3g} ms or more"
        shown = name in ("total", "decode", "preprocess", "model", "consumer", report["bottleneck"])
        x = histograms.centre_ms(stored["bins"]).round(4).clip(_SHORTEST_MS).tolist()
        traces.append(
            go.Scatter(
                name=_text(name),
                x=x,
                y=shares.tolist(),
                mode="lines",
                hovertemplate=hover,
                visible=shown or "legendonly",
            )
        )
    yaxis = {"type": "log", "dtick": 1, "tickformat": ".3~%", "title": "share at least this slow"}
    return (
        _figure(traces, xaxis=_log_axis([ms for trace in traces for ms in trace.x], "ms"), yaxis=yaxis)
        if traces
        else None
    )


def fates(report: Json) -> go.Figure:
    """The sources that lost most come first."""
    sources = sorted(report["sources"].items(), key=lambda item: item[1]["delivered"] / max(item[1]["read"], 1))[
        :_MOST_SOURCES
    ]
    counts = [{"delivered": source["delivered"], **source["dropped"]} for _, source in sources]
    traces = [
        go.Bar(
            name=fate,
            x=[each.get(fate, 0) for each in counts],
            y=list(range(len(counts))),
            orientation="h",
            marker_color=color,
            hovertemplate="%{x:,}",
        )
        for fate, color in _FATES.items()
        if any(each.get(fate) for each in counts)
    ]
    return _figure(
        traces,
        120 + 28 * len(sources),
        barmode="stack",
        xaxis_title="frames",
        yaxis=_rows([name for name, _ in sources], report["sources"]),
    )


def queues(report: Json) -> go.Figure | None:
    bucket_s, depths = report["queues"]["bucket_s"], report["queues"]["depths"]
    traces = [
        go.Scatter(name=_text(name), x=_times_s(each["max"], bucket_s), y=each["max"], mode="lines", connectgaps=True)
        for name, each in depths.items()
    ]
    return (
        _figure(traces, 260, xaxis_title="seconds", yaxis={"title": "waiting", "rangemode": "tozero"})
        if traces
        else None
    )
