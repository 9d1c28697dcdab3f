"""``streampipe run``."""

import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from streampipe.budgets.limits import parse_budgets
from streampipe.cli import options as flags
from streampipe.cli.console import exit_code, progress_bar, say, show_logs, with_progress
from streampipe.cli.stopping import exit_now, stop
from streampipe.errors import ConfigError, SourceError, StreamPipeError
from streampipe.options import checks
from streampipe.options.definition import Tag, from_mapping
from streampipe.options.grid import Grid
from streampipe.options.outputs import StandardOutput
from streampipe.options.pipeline import Options
from streampipe.reporting.report import Report, check_report_path
from streampipe.storage import files

if TYPE_CHECKING:
    from streampipe.sources.base import ResolvedSource

_CONTACT_SHEET = Grid(tile=320, every_s=1)


@flags.with_options(Tag.RUN)
def run(
    options: dict[str, Any],
    locations: flags.SourceArguments = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Sources and options. Flags win over it.")
    ] = None,
    reports: flags.ReportFlag = None,
    as_json: flags.JsonFlag = False,
    address: flags.AddressFlag = None,
) -> int:
    """Turn sources into tensors, and report where the time and the frames went. --fps implies --realtime."""
    has_fps_flag = "fps" in options
    own: dict[str, Any] = {}
    from streampipe.options.config_file import read_config
    from streampipe.sources.resolve import resolve

    named: list[Any] = list(locations or [])
    if config:
        listed, stored, own = read_config(config)
        named += listed
        options = (
            stored
            | options
            | {"budgets": parse_budgets(stored.get("budgets", {}), own_stages=False) | options.get("budgets", {})}
        )
    if implies_realtime := has_fps_flag and "realtime" not in options:
        options["realtime"] = True
    options = {"grid": _CONTACT_SHEET, "token": os.environ.get("STREAMPIPE_TOKEN")} | options
    checked = from_mapping(Options, options)
    options |= {"output": checked.output, "auto_record": checked.record is not None}
    sources = resolve(named, checked)
    has_lines_on_stdout = any(isinstance(output, StandardOutput) for output in checked.output)
    if has_lines_on_stdout and as_json:
        raise ConfigError("--json and --output - both write to stdout; use --report FILE.json for the report")
    reports = reports or ([checks.path("report", own["report"])] if "report" in own else [])
    for path in reports:
        check_report_path(path)
        files.make_folder(path.parent)
    conclude = partial(_conclude, reports, as_json, sys.stderr if has_lines_on_stdout else sys.stdout)
    if all(complaints := [source.complaint or "" for source in sources]):
        return conclude(_report_of_nothing(sources, message := "; ".join(complaints)), SourceError(message))
    stop.then(partial(_give_up, conclude, sources))
    if implies_realtime and not all(source.is_camera for source in sources):
        say("--fps implies --realtime: files play at their own speed. Add --no-realtime for full speed.", "note")
    show_logs()
    with contextlib.redirect_stdout(sys.stderr):  # A model's prints must not get into the JSON.
        if address:
            from streampipe.ray.fleet import run_fleet

            stop.then(lambda: None)  # The fleet asks.
            report, failure = run_fleet(sources, options, address, stop.is_asked)
        else:
            report, failure = _run_here(sources, options)
    return conclude(report, failure or (KeyboardInterrupt() if stop.is_asked() else None))


def _report_of_nothing(sources: list["ResolvedSource"], failure: str) -> Report:
    from streampipe.reporting.snapshot import of_nothing

    return Report(of_nothing({source.name: source.complaint for source in sources}, failure))


def _give_up(conclude: Callable[..., int], sources: list["ResolvedSource"]) -> None:
    """A stop came while the libraries or the model were loading, which cannot be interrupted."""
    try:
        conclude(_report_of_nothing(sources, "it was stopped while it was loading"), KeyboardInterrupt())
    finally:
        exit_now()


def _run_here(sources: list["ResolvedSource"], options: dict[str, Any]) -> tuple[Report, BaseException | None]:
    from streampipe.cli import process

    with process.loading():
        from streampipe.pipeline import Pipeline, consume

        pipe = Pipeline(sources, **options)
    process.keep_freed_memory(sources)
    try:
        with progress_bar() as update, pipe:
            stop.then(pipe.close)
            if pipe.url:
                say(f"serving {pipe.url}")
            consume(pipe, with_progress(pipe, pipe, update))
    except Exception as error:
        return pipe.report(), error
    return pipe.report(), None


def _conclude(paths: list[Path], as_json: bool, out: TextIO, report: Report, failure: BaseException | None) -> int:
    """The report is given however the run ended."""
    if as_json:
        print(report.to_json(), end="", file=out, flush=True)
    elif (report.bottleneck or not failure) and not isinstance(failure, ConfigError):
        from rich.console import Console

        Console(file=out).print(report)
    for path in paths:
        report.save(path)
    if failure is None:
        return 0
    if not isinstance(failure, StreamPipeError | KeyboardInterrupt):
        raise failure
    say(str(failure) or "interrupted", "error" if str(failure) else None)
    return exit_code(failure)
