"""On Apple's GPU, where two threads at once can abort the process, a model runs only while the caller waits."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from streampipe.frame import Batch
from streampipe.inference.result import Result
from streampipe.runtime.channel import Aborted


class Turns:
    def __init__(self, find: Callable[[Batch], list[Result]]) -> None:
        self._find, self._changed = find, threading.Condition()
        self._caller_waits = self._model_runs = self._aborted = False

    def abort(self) -> None:
        with self._changed:
            self._aborted = True
            self._changed.notify_all()

    def find(self, batch: Batch) -> list[Result]:
        with self._changed:
            self._changed.wait_for(lambda: self._aborted or (self._caller_waits and not self._model_runs))
            if self._aborted:
                raise Aborted
            self._model_runs = True
        try:
            return self._find(batch)
        finally:
            with self._changed:
                self._model_runs = False
                self._changed.notify_all()

    @contextlib.contextmanager
    def caller_waiting(self) -> Iterator[None]:
        with self._changed:
            self._caller_waits = True
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._caller_waits = False
                self._changed.wait_for(lambda: self._aborted or not self._model_runs)
