"""``streampipe capacity``."""

import contextlib
import json
import sys
from typing import Annotated, Any

import typer

from streampipe.budgets.limits import Budget
from streampipe.cli import options as flags
from streampipe.cli.console import say
from streampipe.errors import ConfigError
from streampipe.options import checks
from streampipe.options.definition import Tag


@flags.with_options(Tag.CAPACITY)
def capacity(
    options: dict[str, Any],
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A clip from such a camera, or a URL that allows many connections.")
    ],
    seconds: Annotated[float, typer.Option(help="The length of a trial. The last one runs four times as long.")] = 8.0,
    most: Annotated[int, typer.Option(help="Try no more cameras than this.")] = 1024,
    as_json: flags.JsonFlag = False,
) -> None:
    """Find how many such cameras this machine holds within a total budget (default: 100ms)."""
    from streampipe.options.pipeline import Options
    from streampipe.options.source import Source
    from streampipe.sources.resolve import resolve
    from streampipe.sources.video import VideoSource

    checks.positive("seconds", seconds), checks.whole(1, 1024)("most", most)
    given = options.get("budgets", {})
    budget_ms = given.get("total", Budget(100)).ms
    options["budgets"] = {stage: Budget(budget.ms) for stage, budget in given.items()} | {"total": Budget(budget_ms)}
    found, *others = resolve(source, Options(**options))
    found.check_found()
    if others or not isinstance(found, VideoSource) or source == "-":
        raise ConfigError(f"{found.label}: capacity needs one video file or one camera's URL")
    from streampipe.cli import process
    from streampipe.cli.capacity_search import Trial, search, try_cameras
    from streampipe.inference.models.loading import load_model

    def run(cameras: int, length_s: float) -> Trial:
        trial = try_cameras(Source(found.location, loop=found.is_stored), cameras, length_s, options)
        figures = f"p99 {trial.p99_ms} ms, {trial.lost:.1%} lost, CPU {trial.cpu:.0%}"
        say(
            f"{cameras} camera{'s' * (cameras > 1)} for {length_s:g} s: "
            f"{figures}: {'held' if trial.held else 'not held'}"
        )
        return trial

    with contextlib.redirect_stdout(sys.stderr):
        with process.loading():
            options |= {"model": load_model(options)} if "model" in options else {}
        cameras, trials = search(run, seconds, most)
    failed = [trial for trial in trials if not trial.held]
    limit = min(failed, key=lambda trial: trial.cameras).limit if failed else "--most, not this machine"
    if as_json:
        print(
            json.dumps(
                {"cameras": cameras, "budget_ms": budget_ms, "limit": limit, "trials": [t._asdict() for t in trials]},
                indent=2,
            )
        )
    else:
        print(
            f"This machine holds {cameras} such camera{'s' * (cameras != 1)} "
            f"within {budget_ms:g} ms. The limit is {limit}."
        )
