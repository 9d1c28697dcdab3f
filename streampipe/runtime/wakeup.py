"""A way for the caller's thread to sleep that Ctrl-C cannot break."""

import threading


class Wakeup:
    """One thread sleeps in ``wait`` until another calls ``set``. A ``set`` that comes first is kept.

    ``threading.Condition`` and ``Event`` are written in Python, so a KeyboardInterrupt can land inside them and leave
    their lock held, or released twice. Here each side is one call into C.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        try:  # noqa: SIM105  It is on the path of every frame.
            self._lock.release()
        except RuntimeError:  # It is set already.
            pass

    def wait(self, timeout_s: float | None = None) -> None:
        self._lock.acquire(timeout=-1 if timeout_s is None else timeout_s)
