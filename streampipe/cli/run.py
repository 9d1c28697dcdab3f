"""``streampipe run``."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streampipe.budgets.limits import parse_budgets
from streampipe.cli import options as flags
from streampipe.cli import process
from streampipe.cli.console import exit_code, progress_bar, say, show_logs, with_progress
from streampipe.errors import ConfigError, StreamPipeError
from streampipe.options import checks
from streampipe.options.pipeline import Grid, Options
from streampipe.reporting.report import Report, check_report_path
from streampipe.storage import files

if TYPE_CHECKING:
    from streampipe.sources.resolve import ResolvedSource

_CONTACT_SHEET = Grid(tile=320, every_s=1)


def run(
    sources: flags.Sources = None,
    fps: flags.Fps = None,
    realtime: Annotated[
        bool | None,
        typer.Option("--realtime/--no-realtime", help="Pace files on the clock. --fps implies it.", show_default=False),
    ] = None,
    size: flags.Size = None,
    batch_size: flags.BatchSize = None,
    device: flags.Device = None,
    budgets: flags.Budgets = None,
    output: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR|FILE", help="A folder for grids, or NAME.mp4, NAME.jsonl or NAME.jpg. May be repeated."
        ),
    ] = None,
    reports: flags.ReportPaths = None,
    duration: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop after this long.")] = None,
    model: flags.Model = None,
    threshold: flags.Threshold = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Sources and options. Flags win over it.")
    ] = None,
    as_json: flags.Json = False,
    loop: Annotated[bool | None, typer.Option("--loop", help="Play files as endless cameras.")] = None,
    live: Annotated[
        bool | None,
        typer.Option(
            "--live/--no-live", help="Say whether a pipe, a web address or a file is a camera.", show_default=False
        ),
    ] = None,
    start: flags.Start = None,
    end: flags.End = None,
    fit: flags.Fit = None,
    interpolation: flags.Interpolation = None,
    antialias: flags.Antialias = None,
    normalize: flags.Normalize = None,
    dtype: flags.Dtype = None,
    layout: flags.Layout = None,
    channels: flags.Channels = None,
    color_matrix: flags.ColorMatrix = None,
    transport: flags.Transport = None,
    decoder: flags.Decoder = None,
    workers: flags.Workers = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep resized frames here, to decode each file once.")
    ] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a trace for Perfetto.")] = None,
    serve: Annotated[str | None, typer.Option(metavar="[HOST:]PORT", help="Serve metrics and a live view.")] = None,
    address: flags.Address = None,
) -> int:
    """Turn sources into tensors, and report where the time and the frames went."""
    options = flags.given(locals())
    own: dict[str, Any] = {}
    from streampipe.options.config_file import read_config
    from streampipe.sources.resolve import resolve

    named: list[Any] = list(sources or [])
    if config:
        listed, stored, own = read_config(config)
        named += listed
        options = (
            stored
            | options
            | {"budgets": parse_budgets(stored.get("budgets", {}), own_stages=False) | options.get("budgets", {})}
        )
    if fps is not None and "realtime" not in options:
        options["realtime"] = True
    options = {"grid": _CONTACT_SHEET, "token": os.environ.get("STREAMPIPE_TOKEN")} | options
    entries = resolve(named, checks.from_mapping(Options, options))
    reports = reports or ([checks.path("report", own["report"])] if "report" in own else [])
    for path in reports:
        check_report_path(path)
        files.make_folder(path.parent)
    if all(entry.kind == "missing" for entry in entries):
        return _conclude(*_unstarted(entries), reports, as_json)
    if (
        fps is not None
        and realtime is None
        and options["realtime"]
        and any(entry.kind != "camera" for entry in entries)
    ):
        say("--fps implies --realtime: files play at their own speed. Add --no-realtime for full speed.", "note")

    show_logs()
    job = entries, options, model or own.get("model"), own.get("threshold") if threshold is None else threshold
    with contextlib.redirect_stdout(sys.stderr):  # A model's prints must not get into the JSON.
        if address:
            from streampipe.ray.fleet import run_fleet

            report, failure = run_fleet(*job, address)
        else:
            report, failure = _run_here(*job)
    return _conclude(report, failure, reports, as_json)


def _unstarted(entries: list["ResolvedSource"]) -> tuple[Report, BaseException]:
    from streampipe.errors import SourceError
    from streampipe.reporting.snapshot import of_nothing

    problems = {entry.name: entry.complaint for entry in entries}
    return Report(of_nothing(problems)), SourceError("; ".join(problems.values()))


def _run_here(
    entries: list["ResolvedSource"], options: dict[str, Any], name: str | None, threshold: float | None
) -> tuple[Report, BaseException | None]:
    with process.loading():
        from streampipe.inference.models import consume, prepare
        from streampipe.pipeline import Pipeline

    model, options = prepare(name, threshold, options)
    pipe = Pipeline(entries, **options)
    try:
        with progress_bar() as update, pipe:
            if pipe.url:
                say(f"serving {pipe.url}")
            consume(pipe, with_progress(pipe, pipe, update), model)
    except (Exception, KeyboardInterrupt) as error:
        return pipe.report(), error
    return pipe.report(), None


def _conclude(report: Report, failure: BaseException | None, paths: list[Path], as_json: bool) -> int:
    """The report is given however the run ended."""
    if as_json:
        sys.stdout.write(report.to_json())
    elif report.bottleneck and not isinstance(failure, ConfigError):
        from rich.console import Console

        Console().print(report)
    for path in paths:
        report.save(path)
    if failure is None:
        return 0
    if not isinstance(failure, StreamPipeError | KeyboardInterrupt):
        raise failure
    say(str(failure) or "interrupted", "error" if str(failure) else None)
    return exit_code(failure)
