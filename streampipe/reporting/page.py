"""The report as one HTML file that needs no network."""

from typing import Any

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from streampipe.reporting import charts
from streampipe.reporting.stored import frames_lost
from streampipe.reporting.terminal import milliseconds

_MOST_ROWS = 200


def render_page(report: dict[str, Any]) -> str:
    drawn = {}
    for chart in charts.stages, charts.latency, charts.tail, charts.fates, charts.queues:
        if figure := chart(report):
            config = {"displayModeBar": False, "responsive": True}
            drawn[chart.__name__] = Markup(
                figure.to_html(config, full_html=False, include_plotlyjs=False, div_id=chart.__name__)
            )
    sources = report["sources"].values()
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    environment.filters |= {"ms": milliseconds, "count": "{:,}".format}
    return environment.get_template("report.html").render(
        report=report,
        charts=drawn,
        plotly=Markup(get_plotlyjs()),
        delivered=sum(source["delivered"] for source in sources),
        lost=frames_lost(report),
        breaches=sum(stage["breaches"] for stage in report["stages"].values()),
        errors=[error for source in sources for error in source["errors"]],
        slow_stages=list(dict.fromkeys(stage for frame in report["slowest"] for stage in frame["stages"])),
        most=_MOST_ROWS,
    )
