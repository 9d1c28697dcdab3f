"""``streampipe report``."""

from pathlib import Path
from typing import Annotated

import typer

from streampipe.cli import options as flags
from streampipe.errors import ConfigError
from streampipe.reporting.report import Report, save_as


def report(
    file: Annotated[Path, typer.Argument(metavar="FILE.json", help="A report that a run wrote.")],
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write it, or what changed, as a page.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Compare with this one; exit 3 if worse.")
    ] = None,
    tolerance: Annotated[str, typer.Option(metavar="PERCENT", help="How much worse a figure may be.")] = "10%",
    as_json: flags.JsonFlag = False,
) -> int:
    """Show a stored report, make a page of it, or compare it with another."""
    from rich.console import Console

    from streampipe.reporting.compare import Comparison

    try:
        share = float(tolerance.removesuffix("%")) / 100
    except ValueError:
        share = -1
    if not 0 <= share < float("inf"):
        raise ConfigError(f"tolerance must be a percentage such as 10%, not {tolerance!r}")
    loaded = Report.load(file)
    comparison = baseline and Comparison(loaded.to_dict(), Report.load(baseline).to_dict(), share)
    shown = comparison or loaded
    if output:
        save_as(output, shown)
    if as_json:
        print(shown.to_json(), end="")
    elif comparison or not output:
        Console().print(shown)
    return 3 if comparison and comparison.is_worse else 0
