"""What an output is, and the one that calls the application's own code."""

import copy
from typing import Any

from streampipe.errors import OutputError
from streampipe.runtime.text import name_of
from streampipe.saving.annotations import AnnotatedFrame


class Sink:
    """Gets each saved batch, in order, on a thread of its own."""

    parallel = False  # It keeps no state, so frames may be written one by one on several threads.
    files = 0

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        raise NotImplementedError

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
        for frame, result in annotated_frames:  # Other outputs are reading the same result.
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
