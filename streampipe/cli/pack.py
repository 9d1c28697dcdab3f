"""``streampipe pack``."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from streampipe.cli import options as flags
from streampipe.cli.console import progress_bar, say, with_progress
from streampipe.cli.stopping import stop
from streampipe.errors import ConfigError
from streampipe.options.definition import Tag


@flags.with_options(Tag.PACK)
def pack(
    options: dict[str, Any],
    output: Annotated[Path, typer.Option(metavar="DIR", help="The pack to make.")],
    locations: flags.SourceArguments = None,
    labels: Annotated[
        str | None, typer.Option(metavar="folder", help="Store each file's class folder as its label.")
    ] = None,
) -> None:
    """Decode once: store resized uint8 frames in a form that NumPy can memory-map."""
    from streampipe.cli import process
    from streampipe.options.pipeline import Options
    from streampipe.storage.pack_format import check_free
    from streampipe.training.labels import Catalogue

    catalogue = Catalogue(locations or [], Options(**options), labels)  # type: ignore[arg-type]
    sources = catalogue.sources
    for source in sources:
        if source.is_camera:
            raise ConfigError(f"{source.label}: a camera never ends, so it cannot be packed; record it first")
    check_free(output)
    with process.loading():
        from streampipe.pipeline import Pipeline
        from streampipe.training.pack import STORED, write_pack

        pipe = Pipeline(sources, **options, **STORED, live=False)
    process.keep_freed_memory(sources)
    with progress_bar() as update, pipe:
        stop.then(pipe.close)
        write_pack(pipe, _all_or_nothing(with_progress(pipe, pipe, update)), output, catalogue)
    megabytes = sum(path.stat().st_size for path in output.iterdir()) / 1e6
    say(f"packed {sum(state.delivered for state in pipe.source_states):,} frames into {output} ({megabytes:,.0f} MB)")


def _all_or_nothing(batches: Iterator[Any]) -> Iterator[Any]:
    """A pack that was stopped must not look whole."""
    yield from batches
    stop.check()
