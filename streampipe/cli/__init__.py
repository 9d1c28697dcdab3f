"""The ``streampipe`` command: a file for each subcommand, which imports what is heavy only when it runs."""

import gc
import io
import os
import sys

import typer

from streampipe import __version__
from streampipe.cli import capacity, doctor, map_, pack, probe, report, run
from streampipe.cli.console import exit_code, say
from streampipe.cli.stopping import EXIT_CODE, stop
from streampipe.errors import StreamPipeError
from streampipe.reporting.spelling import spell_as_flags

app = typer.Typer(
    help="Cameras, video files and images to model-ready tensors, on time.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run.run)
app.command()(probe.probe)
app.command()(doctor.doctor)
app.command()(report.report)
app.command()(capacity.capacity)
app.command()(pack.pack)
app.command("map")(map_.map_archive)


@app.callback(invoke_without_command=True)
def _main(context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version or context.invoked_subcommand is None:
        print(f"streampipe {__version__}" if version else context.get_help())
        raise typer.Exit(0 if version else 2)


def main() -> None:
    stop.install()
    spell_as_flags()
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")  # Its complaints would come on top of our own one line.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show must not cost the report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code = app(prog_name="streampipe", standalone_mode=False)
    except (KeyboardInterrupt, typer.Abort):
        code = EXIT_CODE
    except StreamPipeError as error:
        say(str(error), "error")
        code = exit_code(error)
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer does not export the class of its usage errors
            raise
        say(error.format_message(), "error")
        code = 2
    if "triton" in sys.modules:  # Frozen, it would print at exit that it leaks.
        gc.unfreeze()
    else:  # Or exiting would spend half a second collecting torch's and numba's modules.
        gc.freeze()
    sys.exit(code or 0)
