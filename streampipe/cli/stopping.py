"""Ctrl-C and SIGTERM. The handlers only ask for a stop: an exception from one could land anywhere, and be lost."""

import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

EXIT_CODE = 130
_INSIST_AFTER_S = 3.0  # A second signal this much later ends the process at once, as when a model hangs.


def exit_now() -> NoReturn:
    sys.stderr.flush()
    os._exit(EXIT_CODE)


class _Stop:
    def __init__(self) -> None:
        self._asked_s: float | None = None
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._action: Callable[[], object] = exit_now
        self._lock = threading.Lock()

    def install(self) -> None:
        threading.Thread(target=self._act, name="stop", daemon=True).start()
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, self._handle)

    def is_asked(self) -> bool:
        return self._asked_s is not None

    def then(self, action: Callable[[], object]) -> None:
        """From now on a stop calls this, on a thread of its own. Until the first call, it exits."""
        with self._lock:  # An earlier action that is under way ends the process, so this thread goes no further.
            self._action = action

    def check(self) -> None:
        """For a command that has something to undo, at a point where it is safe to raise."""
        if self.is_asked():
            raise KeyboardInterrupt

    def _handle(self, number: int, _frame: object) -> None:
        if self._asked_s is None:
            self._asked_s = time.monotonic()
            self._signals.put(number)
        elif time.monotonic() - self._asked_s > _INSIST_AFTER_S:
            os._exit(EXIT_CODE)

    def _act(self) -> None:
        self._signals.get()
        with self._lock:
            self._action()


stop = _Stop()
