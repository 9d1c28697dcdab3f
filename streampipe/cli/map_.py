"""``streampipe map``."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from streampipe.cli import options as flags
from streampipe.cli.console import progress_bar, say
from streampipe.cli.stopping import stop
from streampipe.errors import ConfigError, SourceError
from streampipe.options import checks
from streampipe.options.definition import Tag


@flags.with_options(Tag.MAP)
def map_archive(
    options: dict[str, Any],
    output: Annotated[
        Path, typer.Option(metavar="DIR", help="For the Parquet files. Run again to go on where it stopped.")
    ],
    sources: flags.SourceArguments = None,
    address: flags.AddressFlag = None,
    part_frames: Annotated[
        int, typer.Option(help="A file is cut at the first safe keyframe after this many frames.")
    ] = 600,
) -> None:
    """Run a model over an archive with Ray, and write Parquet. --workers is for each task, and 1 by default."""
    from streampipe.options.pipeline import Options
    from streampipe.ray import require_ray
    from streampipe.ray.cluster import connect

    checked = Options(**options)
    if checked.model is None:
        raise ConfigError("map needs --model")
    if checked.detect_every == "auto":
        raise ConfigError("map reads files at full speed, so --detect-every must be a number")
    checks.whole(1, 10**9)("part_frames", part_frames)
    require_ray()
    stop.then(lambda: None)  # Ray must be shut down in order, so the job's own loop asks.
    ray = connect(address)
    from streampipe.ray import mapping
    from streampipe.ray.storage import list_sources

    try:
        with progress_bar() as update:
            outcome = mapping.map_archive(
                list_sources(sources or [], checked),
                mapping.MapJob(options, part_frames),
                output,
                partial(_show_or_stop, update),
            )
    finally:
        ray.shutdown()
    earlier = f"; {outcome.parts_before:,} were done already" if outcome.parts_before else ""
    say(f"wrote {outcome.rows:,} rows in {outcome.parts:,} parts to {output}{earlier}")
    if outcome.errors:
        raise SourceError("these could not be read, or not whole:\n  " + "\n  ".join(outcome.errors))


def _show_or_stop(update: Callable[..., None], *progress: object) -> None:
    stop.check()
    update(*progress)
