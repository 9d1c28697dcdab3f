"""``streampipe pack``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from streampipe.cli import options as flags
from streampipe.cli.console import progress_bar, say, with_progress
from streampipe.errors import ConfigError
from streampipe.options.definition import Tag


@flags.with_options(Tag.PACK)
def pack(
    options: dict[str, Any],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The pack to make.")],
    sources: flags.Sources = None,
) -> None:
    """Decode once: store resized uint8 frames in a form that NumPy can memory-map."""
    from streampipe.options.pipeline import Options
    from streampipe.sources.resolve import resolve
    from streampipe.storage.pack_format import check_free

    entries = resolve(sources or [], Options(**options))
    for entry in entries:
        if entry.kind == "camera":
            raise ConfigError(f"{entry.label}: a camera never ends, so it cannot be packed; record it first")
    check_free(output)
    from streampipe.pipeline import Pipeline
    from streampipe.training.pack import STORED, write_pack

    with progress_bar() as update, Pipeline(entries, **options, **STORED, live=False) as pipe:
        write_pack(pipe, with_progress(pipe, pipe, update), output)
    megabytes = sum(path.stat().st_size for path in output.iterdir()) / 1e6
    say(f"packed {sum(state.delivered for state in pipe.source_states):,} frames into {output} ({megabytes:,.0f} MB)")
