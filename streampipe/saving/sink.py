"""What an output is, and the one that calls the application's own code."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from streampipe.budgets.meter import Meter
from streampipe.errors import OutputError
from streampipe.options.grid import Grid
from streampipe.runtime.state import SourceState
from streampipe.runtime.text import name_of
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.storage.quota import Quota


class SinkContext(NamedTuple):
    grid: Grid
    quota: Quota
    meter: Meter
    states: Callable[[], dict[str, SourceState]]  # the latest of each name


class Sink:
    """Gets each saved batch, in order, on a thread of its own."""

    parallel = False  # It keeps no state, so frames may be written one by one on several threads.
    is_live = False  # It skips frames rather than be late, and not even a file waits for it.
    files = 0

    @property
    def is_cut_off(self) -> bool:
        """Whether its server is away, which is then the reason for what it skips."""
        return False

    def start(self) -> None:
        """The run begins."""

    def write(self, annotated_frames: list[AnnotatedFrame]) -> int | None:
        """Returns how many it had to skip, if any."""
        raise NotImplementedError

    def tidy(self) -> None:
        """Let go of what is held for sources that have gone. It is called about once a second."""

    def hurry(self) -> None:
        """The pipeline is closing. This comes from another thread."""

    def finish(self) -> None:
        """Make every file whole, also after a failure. A later ``write`` goes on in the same files."""

    def close(self) -> None:
        """The application has let go of the pipeline, so no more frames are expected."""


class UserSink(Sink):
    """A function of ``(frame, result)``, or an object with such a ``write`` and perhaps a ``close()``."""

    def __init__(self, output: Any) -> None:
        self._output, self._is_open = output, True

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        self._is_open = True
        for frame, result, _ in annotated_frames:  # Other outputs are reading the same result.
            self._call(getattr(self._output, "write", self._output), frame, copy.deepcopy(result))

    def close(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open and hasattr(self._output, "close"):
            self._call(self._output.close)

    def _call(self, function: Any, *arguments: object) -> None:
        try:
            function(*arguments)
        except Exception as error:
            raise OutputError(f"the output {name_of(self._output)} raised {error!r}") from error
