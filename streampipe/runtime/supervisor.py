"""Starts, watches and stops every worker."""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Protocol, TypeVar

from streampipe.runtime.channel import Aborted

_PREFIX = "streampipe-"
_PATIENCE_S = 10.0  # for a worker inside a call that cannot be interrupted, such as a user's transform
_NETWORK_PATIENCE_S = 0.35


class Abortable(Protocol):
    def abort(self) -> None: ...


A = TypeVar("A", bound=Abortable)


class Supervisor:
    """The first failure in any worker stops them all, and is kept for the caller."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.stopping = threading.Event()
        self._lock = threading.RLock()
        self._threads: dict[threading.Thread, float] = {}
        self._watched: weakref.WeakSet[Abortable] = weakref.WeakSet()

    def start(self, name: str, work: Callable[[], None], *, blocks_on_network: bool = False) -> None:
        """FFmpeg's connects and reads cannot be cancelled, so ``join`` leaves a worker stuck in one to time out."""

        def run() -> None:
            try:
                work()
            except Aborted:
                pass
            except BaseException as error:
                self.abort(error)

        with self._lock:
            if not self.stopping.is_set():
                thread = threading.Thread(target=run, name=_PREFIX + name, daemon=True)
                self._threads = {old: patience for old, patience in self._threads.items() if old.is_alive()}
                thread.start()
                self._threads[thread] = _NETWORK_PATIENCE_S if blocks_on_network else _PATIENCE_S

    def watch(self, part: A) -> A:
        """Have ``part`` aborted when this supervisor is."""
        with self._lock:
            self._watched.add(part)
        if self.stopping.is_set():
            part.abort()
        return part

    @staticmethod
    def is_own_thread() -> bool:
        return threading.current_thread().name.startswith(_PREFIX)

    def check(self) -> None:
        if self.stopping.is_set():
            raise Aborted

    def pause(self, seconds: float) -> None:
        """Sleep, unless the graph stops."""
        self.stopping.wait(max(seconds, 0))
        self.check()

    def abort(self, error: BaseException | None = None) -> None:
        with self._lock:
            if self.stopping.is_set():
                return
            self.error = error
            self.stopping.set()
            parts = list(self._watched)
        for part in parts:
            part.abort()

    def join(self, *, patient: bool = False) -> None:
        """Wait for the workers to end; if ``patient``, for however long that takes."""
        began = time.monotonic()
        for thread, patience_s in list(self._threads.items()):
            if thread is not threading.current_thread():
                thread.join(None if patient else max(began + patience_s - time.monotonic(), 0))
