"""Locks that Ctrl-C cannot leave held.

On Python 3.14 a KeyboardInterrupt can land between a ``with`` statement's acquiring of a lock and the block that
would release it. So these know their owner, and the interrupted thread gives back what it still has.
"""

import contextlib
import threading
import weakref
from _thread import RLock as Lock

__all__ = ["Lock", "new_lock", "release_own_locks"]

_locks: set[weakref.ref[Lock]] = set()  # A WeakSet's callback is Python code, in which an interrupt would be dropped.


def new_lock() -> Lock:
    _locks.add(weakref.ref(lock := threading.RLock(), _locks.discard))
    return lock


def release_own_locks() -> None:
    """For a thread that has left all of the pipeline's code."""
    for lock in filter(None, [each() for each in list(_locks)]):
        with contextlib.suppress(RuntimeError):  # It is not this thread's, or no longer.
            while True:
                lock.release()
