"""``streampipe report``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from streampipe.cli import options as flags
from streampipe.errors import ConfigError
from streampipe.reporting.report import Report


def report(
    file: Annotated[Path, typer.Argument(metavar="FILE.json", help="A report that a run wrote.")],
    output: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write it as a page.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Compare with this one; exit 3 if worse.")
    ] = None,
    tolerance: Annotated[str, typer.Option(metavar="PERCENT", help="How much worse a figure may be.")] = "10%",
    as_json: flags.JsonFlag = False,
) -> int:
    """Show a stored report, make a page of it, or compare it with another."""
    from rich.console import Console

    from streampipe.reporting import compare

    try:
        share = float(tolerance.removesuffix("%")) / 100
    except ValueError:
        share = -1
    if not 0 <= share < float("inf"):
        raise ConfigError(f"tolerance must be a percentage such as 10%, not {tolerance!r}")
    loaded = Report.load(file)
    if output:
        loaded.save(output)
    if baseline is None:
        if as_json:
            print(loaded.to_json(), end="")
        elif not output:
            Console().print(loaded)
        return 0
    changes = compare.changes(loaded.to_dict(), Report.load(baseline).to_dict(), share)
    if as_json:
        print(json.dumps([change._asdict() for change in changes], indent=2))
    else:
        Console().print(compare.render(changes, share))
    return 3 if any(change.worse for change in changes) else 0
