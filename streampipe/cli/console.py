"""What the commands write to stderr: messages, logs and the progress bar."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from streampipe.budgets.limits import NO_LOSS
from streampipe.cli.stopping import EXIT_CODE
from streampipe.errors import BudgetExceeded, ConfigError
from streampipe.options.redaction import shown_message
from streampipe.runtime.text import printable

if TYPE_CHECKING:
    from streampipe.frame import Batch
    from streampipe.pipeline import Pipeline

_REFRESH_S = 0.25
_LOG_EVERY_S = 10.0  # where stderr is no terminal


def exit_code(error: BaseException) -> int:
    codes = {KeyboardInterrupt: EXIT_CODE, ConfigError: 2, BudgetExceeded: 3}
    return next((code for kind, code in codes.items() if isinstance(error, kind)), 1)


def say(message: str, kind: str | None = None) -> None:
    """A misplaced URL can come back in a usage error, so every one is cleaned here too."""
    message = shown_message(message)
    print(f"{kind}: " * bool(kind) + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "is_progress") and not sys.stderr.isatty():
            return
        if getattr(getattr(record, "event", None), "kind", None) != "failed":  # Those are listed at the end.
            say(record.getMessage(), "warning" if record.levelno >= logging.WARNING else None)


def show_logs() -> None:
    log = logging.getLogger("streampipe")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Log()], False


@contextlib.contextmanager
def progress_bar() -> Iterator[Any]:
    """Gives a function of what is done, the total if it is known, and a text. It draws on the caller's thread."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console, logged_s = Console(stderr=True), time.monotonic()
    columns = BarColumn(24), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False)
    with bar if console.is_terminal else contextlib.nullcontext():
        task = bar.add_task("starting", total=None)

        def update(done: float, total: float | None, text: str) -> None:
            nonlocal logged_s
            bar.update(task, completed=done, total=total, description=text, refresh=console.is_terminal)
            if not console.is_terminal and time.monotonic() - logged_s > _LOG_EVERY_S:
                logged_s = time.monotonic()
                say(text)

        yield update


def with_progress(pipe: "Pipeline", batches: Iterable["Batch"], update: Any) -> Iterator["Batch"]:
    began_s = last_s = time.monotonic()
    frames, slowest_ms = 0, 0.0
    for batch in batches:
        frames, slowest_ms = frames + len(batch), max(slowest_ms, batch.frames[0].age_ms)
        if (now_s := time.monotonic()) - last_s >= _REFRESH_S:
            states = pipe.source_states
            delivered = sum(state.delivered for state in states)
            lost = sum(state.dropped.total() - sum(state.dropped[why] for why in NO_LOSS) for state in states)
            text = (
                f"{delivered:,} frames, {frames / (now_s - last_s):.1f} fps, "
                f"latency {slowest_ms:.1f} ms, {lost:,} dropped"
            )
            if pipe.options.duration:
                update(now_s - began_s, pipe.options.duration, text)
            elif len(states) > 1 and not any(state.timed for state in states):
                update(sum(state.delivered > 0 for state in states), len(states), text)
            else:
                done = delivered + sum(state.dropped.total() for state in states)
                update(
                    done,
                    sum(state.expected for state in states) if all(state.expected for state in states) else None,
                    text,
                )
            last_s, frames, slowest_ms = now_s, 0, 0.0
        yield batch
