"""Runs an event loop's blocking calls on one thread."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from streampipe.runtime.channel import Channel
from streampipe.runtime.supervisor import Supervisor

T = TypeVar("T")


class CallThread:
    """Unlike an executor's, this thread cannot keep the interpreter from exiting while it waits for a camera."""

    def __init__(self) -> None:
        self._calls: Channel[tuple[Callable[[], Any], Future[Any]]] | None = None
        self._closed = False

    def submit(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        if self._closed:  # Nothing is left to wait for.
            self._run(call, future)
            return future
        if self._calls is None:
            calls = self._calls = Channel(1)
            Supervisor().start("async", lambda: self._serve(calls))
        self._calls.put_anyway((call, future))
        return future

    def close(self) -> None:
        self._closed = True
        if self._calls is not None:
            self._calls.close()

    def _serve(self, calls: Channel[tuple[Callable[[], Any], Future[Any]]]) -> None:
        for errand in calls:
            self._run(*errand)
            del errand  # It refers to the pipeline, which could otherwise never be dropped.

    @staticmethod
    def _run(call: Callable[[], T], future: Future[T]) -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)
