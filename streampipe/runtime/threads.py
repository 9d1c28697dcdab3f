"""Threads that are started and joined together."""

import math
import threading
import time
from collections.abc import Callable

from streampipe.runtime.channel import Aborted

THREAD_PREFIX = "streampipe-"

# How long a stop waits for a thread that is inside a call which cannot be interrupted.
DECODER_PATIENCE_S = 10.0
USER_CODE_PATIENCE_S = 3.0
NETWORK_PATIENCE_S = 0.35  # FFmpeg's connects and reads end only at their own timeouts.


class ThreadGroup:
    """Daemon threads, so one that is left in such a call cannot keep the process alive."""

    def __init__(self, on_error: Callable[[BaseException], None], on_start: Callable[[], None] | None = None) -> None:
        self._on_error, self._on_start = on_error, on_start
        self._lock = threading.Lock()
        self._patience_s: dict[threading.Thread, float] = {}
        self._joining = False

    def start(self, name: str, work: Callable[[], None], patience_s: float = math.inf) -> None:
        """Does nothing once ``join`` has been called."""

        def run() -> None:
            try:
                if self._on_start:
                    self._on_start()
                work()
            except Aborted:
                pass
            except BaseException as error:
                self._on_error(error)

        thread = threading.Thread(target=run, name=THREAD_PREFIX + name, daemon=True)
        with self._lock:
            if not self._joining:
                self._patience_s = {old: patience_s for old, patience_s in self._patience_s.items() if old.is_alive()}
                thread.start()
                self._patience_s[thread] = patience_s

    def set_patience(self, patience_s: float) -> None:
        """For the calling thread, when it turns to another kind of work."""
        with self._lock:
            self._patience_s[threading.current_thread()] = patience_s

    def join(self) -> None:
        """Wait for each thread to end, or until its patience is used up."""
        began_s = time.monotonic()
        with self._lock:
            self._joining, threads = True, list(self._patience_s)
        for thread in threads:
            while thread.is_alive() and thread is not threading.current_thread():
                if (left_s := began_s + self._patience_s[thread] - time.monotonic()) <= 0:
                    break
                thread.join(min(left_s, NETWORK_PATIENCE_S))  # Its patience may change meanwhile.
