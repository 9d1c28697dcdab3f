"""The page's charts."""

import html
from collections import defaultdict
from typing import Any

import numpy as np
import plotly.graph_objects as go

from streampipe.reporting import histograms
from streampipe.reporting.stored import Json

_WORK, _WAIT, _ALARM = "#2563eb", "#bcd0f7", "#dc2626"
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
_MOST_SOURCES = 40


def _text(text: str, longest: int = 200) -> str:
    """Plotly reads some HTML in its labels."""
    return html.escape(text if len(text) <= longest else "…" + text[1 - longest :], quote=False)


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


def _rows(names: list[str]) -> Json:
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [_text(name, 22) for name in names],
        "range": [len(names) - 0.5, -0.5],
        "zeroline": False,
        "ticks": "outside",
        "tickcolor": "white",
    }


def stages(report: Json) -> go.Figure:
    found = report["stages"]

    def column(key: str) -> list[Any]:
        return [stage[key] for stage in found.values()]

    rows, hover = list(range(len(found))), "%{x:.2f} ms"
    traces = [
        go.Bar(name="work", x=column("work_ms"), y=rows, orientation="h", marker_color=_WORK, hovertemplate=hover),
        go.Scatter(
            name="p99",
            x=column("p99_ms"),
            y=rows,
            mode="markers",
            marker={"symbol": "diamond", "size": 9, "color": "#111827"},
            hovertemplate=hover,
        ),
    ]
    # A file at full speed waits by design, and long enough to flatten every other bar.
    waits_count = any(source["mode"] != "full speed" for source in report["sources"].values())
    traces.insert(
        1,
        go.Bar(
            name="wait",
            x=column("wait_ms"),
            y=rows,
            orientation="h",
            marker_color=_WAIT,
            hovertemplate=hover,
            visible=waits_count or "legendonly",
        ),
    )
    if any(column("budget_ms")):
        line = {"symbol": "line-ns", "size": 22, "line": {"width": 3, "color": _ALARM}}
        traces.append(
            go.Scatter(name="budget", x=column("budget_ms"), y=rows, mode="markers", marker=line, hovertemplate=hover)
        )
    return _figure(
        traces,
        110 + 30 * len(found),
        barmode="stack",
        xaxis={"title": "ms", "rangemode": "tozero"},
        yaxis=_rows(list(found)),
    )


def _times_s(values: list[Any], bucket_s: float) -> list[float]:
    return [(i + 0.5) * bucket_s for i in range(len(values))]


def latency(report: Json) -> go.Figure | None:
    timeline = report["timeline"]
    if not (total := timeline["stages"].get("total")):
        return None
    lines = timeline["sources"] or {"all frames": total}
    worst = sorted(lines, key=lambda name: -max(value or 0 for value in lines[name]["max"]))[:_MOST_SOURCES]
    traces = [
        go.Scatter(
            name=_text(name, 28),
            x=_times_s(lines[name]["max"], timeline["bucket_s"]),
            y=lines[name]["max"],
            mode="lines+markers",
            marker_size=3,
            line_width=1.5,
            visible=rank < len(_LINES) or "legendonly",
        )
        for rank, name in enumerate(worst)
    ]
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
        "yaxis": {"title": "slowest frame, ms", "rangemode": "tozero", "domain": [0.17, 1]},
    }
    figure = _figure(traces, 380, **axes, yaxis2={"domain": [0, 0.14], "visible": False, "range": [-0.6, 1.6]})
    if budget_ms := report["stages"]["total"]["budget_ms"]:
        figure.add_hline(budget_ms, line={"color": _ALARM, "dash": "dash", "width": 1}, annotation_text="budget")
    return figure


def tail(report: Json) -> go.Figure | None:
    traces = []
    for name, stored in report["histograms"]["stages"].items():
        counts = np.array(stored["counts"])
        shares = np.cumsum(counts[::-1])[::-1] / counts.sum()
        hover = "%{y:.2%} took %{x:.3g} ms or more"
        shown = name in ("total", "decode", "preprocess", "model", "consumer", report["bottleneck"])
        x = histograms.centre_ms(stored["bins"]).round(4).tolist()
        traces.append(
            go.Scatter(
                name=_text(name, 28),
                x=x,
                y=shares.tolist(),
                mode="lines",
                hovertemplate=hover,
                visible=shown or "legendonly",
            )
        )
    yaxis = {"type": "log", "dtick": 1, "tickformat": ".3~%", "title": "share at least this slow"}
    return _figure(traces, xaxis={"type": "log", "dtick": 1, "title": "ms"}, yaxis=yaxis) if traces else None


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
        yaxis=_rows([name for name, _ in sources]),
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
