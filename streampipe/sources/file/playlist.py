"""Gives each file its turn on a reader thread, which hands decoding tasks to a pool."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from streampipe.errors import SourceError
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import SourceState
from streampipe.runtime.threads import DECODER_PATIENCE_S
from streampipe.sources.context import SourceContext
from streampipe.sources.file.workers import DecodePool, Task

# Paced files play side by side, each on two threads. Past this many, the rest start as others end.
_PACED_AT_ONCE, _PACED_PER_CORE = 32, 4


class Turn(NamedTuple):
    """What a source is given to read its frames with."""

    context: SourceContext
    state: SourceState
    submit: Callable[[Task], None]  # It blocks while the decoding threads have enough to do.
    is_last: bool  # No other file is waiting to keep the cores busy.


class _Listed(NamedTuple):
    state: SourceState
    read: Callable[[Turn], None]


class Playlist:
    """At full speed, one reader takes the files in order and they share a pool. Paced files each get their own."""

    def __init__(self, context: SourceContext, *, paced: bool) -> None:
        self._context, self._paced = context, paced
        self._most_readers = max(_PACED_AT_ONCE, _PACED_PER_CORE * context.cores) if paced else 1
        self._lock = new_lock()
        self._waiting: deque[_Listed] = deque()
        self._readers = 0

    def append(self, state: SourceState, read: Callable[[Turn], None]) -> None:
        with self._lock:
            self._waiting.append(_Listed(state, read))

    def start_readers(self) -> None:
        with self._lock:
            count = min(self._most_readers - self._readers, len(self._waiting))
            firsts = [self._waiting.popleft() for _ in range(count)]
            self._readers += count
        for first in firsts:
            self._context.batcher.hold_open()
            self._context.policy.set_playing(first.state, True)
        for first in firsts:
            self._context.supervisor.workers.start("read", partial(self._read, first), DECODER_PATIENCE_S)

    def _read(self, listed: _Listed | None) -> None:
        pool = None
        while listed:
            pool = pool or DecodePool(self._context, paced=self._paced)
            self._give_turn(listed, pool)
            if self._paced:
                pool.close()
                pool.queue.wait_until_empty()
                pool = None
            listed = self._next()
        if pool:
            pool.close()
        self._context.batcher.release()

    def _next(self) -> _Listed | None:
        self._context.supervisor.check()
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            self._readers -= 1
            return None

    def _give_turn(self, listed: _Listed, pool: DecodePool) -> None:
        context, state = self._context, listed.state
        context.policy.set_playing(state, True)
        context.supervisor.workers.set_patience(DECODER_PATIENCE_S)
        pool.begin(state)
        try:
            if not state.removed:
                listed.read(Turn(context, state, partial(pool.submit, state), not self._waiting))
        except SourceError as error:
            context.meter.fail(state, str(error))
        pool.end(state)
