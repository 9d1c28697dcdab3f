"""A report, or a comparison of two, as HTML that needs no network."""

from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from streampipe.reporting import findings, naming
from streampipe.reporting.stored import Json, frames_lost, losses
from streampipe.reporting.terminal import budget_of, fallback_lines, milliseconds
from streampipe.reporting.verdict import judgement

_MOST_ROWS = 200
GRAVE = ("failed", "camera", "stalled")  # the troubles that are shown in red


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    environment.filters |= {"ms": milliseconds, "count": "{:,}".format}
    environment.globals |= {"terms": naming.TERMS, "grave": GRAVE, "most": _MOST_ROWS}
    return environment.get_template(name)


def _figures(report: Json) -> dict[str, Any]:
    sources, (_, trouble) = report["sources"].values(), judgement(report)
    return {
        "report": report,
        "model": report.get("options", {}).get("model"),
        "tone": "bad" if trouble in GRAVE else "doubtful" if trouble else "good",
        "delivered": sum(source["delivered"] for source in sources),
        "lost": frames_lost(report),
        "breached": findings.breached(report),
        "reasons": list(dict.fromkeys(reason for source in sources for reason in source["dropped"])),
        "colors": naming.colors_of(report["sources"]),
        "fallbacks": fallback_lines(report),
        "budget_of": budget_of,
        "losses": losses,
        "camera_state": findings.camera_state,
        "camera_cause": findings.camera_cause,
        "explain_stage": naming.explain_stage,
    }


def render_page(report: Json) -> str:
    from plotly.offline import get_plotlyjs

    from streampipe.reporting import charts

    drawn = {}
    for chart in charts.stages, charts.latency, charts.tail, charts.fates, charts.queues:
        if figure := chart(report):
            config = {"displayModeBar": False, "responsive": True}
            drawn[chart.__name__] = Markup(
                figure.to_html(config, full_html=False, include_plotlyjs=False, div_id=chart.__name__)
            )
    return template("report.html").render(
        **_figures(report),
        charts=drawn,
        short=naming.short_names(report["sources"], 28),
        plotly=Markup(get_plotlyjs()),
        slow_stages=list(dict.fromkeys(stage for frame in report["slowest"] for stage in frame["stages"])),
    )


def render_summary(report: Json) -> str:
    """For a notebook: the verdict and the two main tables, with no script."""
    return template("summary.html").render(**_figures(report))
