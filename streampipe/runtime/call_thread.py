"""Runs an event loop's blocking calls on one thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from streampipe.runtime.channel import Channel
from streampipe.runtime.threads import THREAD_PREFIX


class CallThread:
    """Unlike an executor's threads, this one cannot keep the interpreter from exiting while it waits for a camera."""

    def __init__(self) -> None:
        self._calls: Channel[tuple[Callable[[], Any], Future[Any]]] = Channel(1)
        self._started = False

    def submit[T](self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        if not self._calls.put_anyway((call, future)):  # The pipeline has closed, so the call has nothing to wait for.
            _run(call, future)
        elif not self._started:
            self._started = True
            threading.Thread(target=self._serve, name=f"{THREAD_PREFIX}async", daemon=True).start()
        return future

    def close(self) -> None:
        self._calls.close()

    def _serve(self) -> None:
        for request in self._calls:
            _run(*request)
            del request  # It refers to the pipeline, which could otherwise never be dropped.


def _run[T](call: Callable[[], T], future: Future[T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
