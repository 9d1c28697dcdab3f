"""The one owner of a pipeline's start, failure and shutdown.

    new ──start──► running ──drain──► draining ──close──► closed
                   frames flow        sources have stopped;   every thread has ended,
                                      saves are still written and every file is whole

Every change of phase runs on the supervisor's own thread. Other threads only ask, and asking takes no lock, so it is
safe in a callback, a signal handler or a finalizer. Ctrl-C reaches the main thread alone, so it cannot leave a change
half made.

The pipeline's locks are taken in this order, and no user code runs under any of them:

    PushSource, SourceRegistry, Camera ► Playlist ► ModelStage ► Batcher and its queues ► BudgetPolicy ► Meter ► Channel

``ThreadGroup``'s lock and the one in ``watch`` are innermost too.
"""

import enum
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from streampipe.errors import ConfigError, described
from streampipe.runtime.call_thread import CallThread
from streampipe.runtime.channel import Aborted
from streampipe.runtime.events import Announcer, log
from streampipe.runtime.locks import new_lock, release_own_locks
from streampipe.runtime.threads import THREAD_PREFIX, USER_CODE_PATIENCE_S, ThreadGroup
from streampipe.runtime.wakeup import Wakeup

_TICK_S = 0.1


class Phase(enum.IntEnum):
    NEW = enum.auto()
    RUNNING = enum.auto()
    DRAINING = enum.auto()
    CLOSED = enum.auto()


class Supervised(Protocol):
    """What the supervisor calls, in this order, on its own thread."""

    def on_start(self) -> None: ...

    def on_tick(self) -> None:
        """Ten times a second while running."""

    def on_drained(self) -> None:
        """The workers have ended."""

    def on_close(self) -> None: ...


class Abortable(Protocol):
    def abort(self) -> None: ...


class _ThisThread(threading.local):
    is_inside = False  # It belongs to the pipeline or is in a call to it, so it must not wait for the supervisor.


class Supervisor:
    def __init__(self) -> None:
        self.phase = Phase.NEW
        self.stopping = False  # set the moment that a stop is asked for
        self.is_closing = False  # and this, the moment that closing is
        self.is_held = False  # by a with block or a loop, so the application may still save, whoever closes
        self.graph: Supervised | None = None
        self.failure: str | None = None
        self.workers = ThreadGroup(self._fail_unless_stopping, self._mark_inside)  # These end when draining begins.
        self.events = Announcer(self._callback_failed)
        self.async_calls = CallThread()
        self._event_thread = self.new_thread_group()
        self._failures: deque[BaseException] = deque()
        self._requests: queue.SimpleQueue[tuple[Callable[[], None], Wakeup]] = queue.SimpleQueue()
        self._watched: weakref.WeakSet[Abortable] = weakref.WeakSet()
        self._watch_lock = new_lock()
        self._aborted = threading.Event()
        self._this_thread = _ThisThread()
        self._thread: threading.Thread | None = None
        self._thread_claim = threading.Lock()
        self._pid: int | None = None  # of the process that has the threads
        self._start_failed = False

    # Asking. Each call returns when it is done, or at once where waiting could deadlock.

    def start(self) -> None:
        self._ask(self._start)
        if self._start_failed:
            self.close()
            self.raise_failure()

    def drain(self) -> None:
        self.stopping = True
        self._ask(self._drain)

    def close(self) -> None:
        self.stopping = self.is_closing = True
        self._ask(self._close)

    def abandon(self) -> None:
        """For a pipeline that was dropped, or is still open when the interpreter exits."""
        if self._pid is not None:
            self.close()
            if self._failures and not self._is_forked:
                log.error("a pipeline failed, and was dropped before it could say so: %r", self._failures[0])

    def fail(self, error: BaseException) -> None:
        """Stop the run, and keep the error for the thread that iterates."""
        if isinstance(error, StopIteration):  # Raised as it is, it would end the caller's loop in silence.
            cause, error = error, RuntimeError("code that the pipeline called raised StopIteration")
            error.__cause__ = cause
        self._failures.append(error)
        self.note_failure(error)
        self.stopping = True
        self._ask(self._drain, wait=False)

    def note_failure(self, error: BaseException) -> None:
        """For the report, which gives the first."""
        self.failure = self.failure or described(error)

    def take_failure(self) -> BaseException | None:
        """The first failure that nobody has been told of, with any later ones as its notes."""
        if self._is_forked or not self._failures:
            return None
        first = self._failures.popleft()
        while self._failures:
            first.add_note(f"After this came {self._failures.popleft()!r}")
        return first

    def raise_failure(self) -> None:
        if failure := self.take_failure():
            raise failure

    # For the pipeline's parts.

    @property
    def is_inside(self) -> bool:
        return self._this_thread.is_inside

    @property
    def has_closed_here(self) -> bool:
        return self.phase is Phase.CLOSED and not self._is_forked

    def call[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Run code that takes the pipeline's locks on a user's thread, which a signal handler may interrupt."""
        self.check_process()
        this_thread = self._this_thread
        was_inside = this_thread.is_inside
        try:
            this_thread.is_inside = True
            return function(*arguments)
        except BaseException:
            if not was_inside:
                release_own_locks()
            raise
        finally:
            this_thread.is_inside = was_inside

    def check_process(self) -> None:
        if self._is_forked:
            raise ConfigError(
                "this pipeline was started in another process, and its threads did not come along in the fork; "
                "start it after the fork"
            )

    def new_thread_group(self) -> ThreadGroup:
        """For threads that outlive the workers. Their owner joins them in ``on_close``."""
        return ThreadGroup(self.fail, self._mark_inside)

    def watch[A: Abortable](self, part: A) -> A:
        """Have ``part`` aborted when draining begins."""
        with self._watch_lock:
            self._watched.add(part)
        if self._aborted.is_set():
            part.abort()
        return part

    def check(self) -> None:
        """Unwind a worker if the run is stopping."""
        if self.stopping:
            raise Aborted

    def pause(self, seconds: float) -> None:
        """A worker's sleep, which a stop cuts short."""
        self._aborted.wait(max(seconds, 0))
        self.check()

    @property
    def _is_forked(self) -> bool:
        return self._pid is not None and self._pid != os.getpid()

    def _mark_inside(self) -> None:
        self._this_thread.is_inside = True

    def _callback_failed(self, error: BaseException) -> None:
        if self.phase is Phase.CLOSED:  # It outlasted our patience, so nobody may ask again.
            log.error("a callback failed after its pipeline had closed", exc_info=error)
        self.fail(error)

    def _fail_unless_stopping(self, error: BaseException) -> None:
        """After a stop, a worker's failure concerns frames that nobody will get."""
        if not self.stopping:
            self.fail(error)

    def _ask(self, step: Callable[[], None], *, wait: bool = True) -> None:
        if self._is_forked:
            return
        wait, done = wait and not self.is_inside, Wakeup()
        if self.phase is not Phase.CLOSED:
            self._requests.put((step, done))
        if not self._thread_claim.locked():
            self._pid = os.getpid()
            self.call(threading.Thread(target=self._run, name=f"{THREAD_PREFIX}supervisor", daemon=True).start)
        if wait and self.phase is not Phase.CLOSED:
            done.wait()
        if wait and self.phase is Phase.CLOSED and self._thread:
            self._thread.join()

    # The supervisor's own thread.

    def _run(self) -> None:
        if not self._thread_claim.acquire(blocking=False):  # Two threads made the first request together.
            return
        self._thread = threading.current_thread()
        self._mark_inside()
        while self.phase is not Phase.CLOSED:
            step, done = self._next_request()
            step()
            done.set()
        while not self._requests.empty():
            self._requests.get()[1].set()

    def _next_request(self) -> tuple[Callable[[], object], Wakeup]:
        try:
            return self._requests.get(timeout=_TICK_S if self.phase is Phase.RUNNING else None)
        except queue.Empty:
            return partial(self._try, lambda graph: graph.on_tick()), Wakeup()

    def _try(self, step: Callable[[Supervised], None]) -> bool:
        try:
            if self.graph:  # There is none if the pipeline closed before it had loaded.
                step(self.graph)
        except BaseException as error:
            self.fail(error)
            return False
        return True

    def _start(self) -> None:
        if self.phase is Phase.NEW and not self.stopping:
            self._event_thread.start("events", self.events.dispatch, USER_CODE_PATIENCE_S)
            self._start_failed = not self._try(lambda graph: graph.on_start())
            self.phase = Phase.RUNNING

    def _drain(self) -> None:
        if self.phase >= Phase.DRAINING:
            return
        self._aborted.set()
        with self._watch_lock:
            parts = list(self._watched)
        for part in parts:
            part.abort()
        self.workers.join()
        self._try(lambda graph: graph.on_drained())
        self.phase = Phase.DRAINING

    def _close(self) -> None:
        self._drain()
        self._try(lambda graph: graph.on_close())
        self.events.close()
        self._event_thread.join()
        self.events.abort()
        self.async_calls.close()
        self.graph = None
        self.phase = Phase.CLOSED
