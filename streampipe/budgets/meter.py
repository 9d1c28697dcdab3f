"""Counts every frame and records every stage's time. What a budget does about a time is in ``policy.py``."""

from collections.abc import Callable
from threading import get_ident
from typing import Protocol

from streampipe.runtime.channel import Aborted
from streampipe.runtime.clock import Clock
from streampipe.runtime.events import Event
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import Item, SourceState, Span

_FOR_LATENESS = ("stale", "budget")


class SpanStore(Protocol):
    def record(self, spans: list[Span]) -> None: ...
    def record_delivery(self, item: Item, age_s: float, now_s: float) -> None: ...
    def record_event(self, event: Event) -> None: ...


class Meter:
    """Timing a stage only appends to ``spans``. The supervisor's thread moves them to the store in bulk."""

    def __init__(self, store: SpanStore, publish: Callable[[Event], None], clock: Clock) -> None:
        self.clock = clock
        self.states: list[SourceState] = []
        self.spans: list[Span] = []  # Any thread may append, without the lock.
        self.lock = new_lock()  # guards the counts and the store
        self.began_s: float | None = None
        self.ended_s: float | None = None
        self._counting = True
        self._store, self._publish = store, publish

    @property
    def elapsed_s(self) -> float:
        if self.began_s is None:
            return 0.0
        return (self.clock.now() if self.ended_s is None else self.ended_s) - self.began_s

    def read(self, state: SourceState, count: int = 1) -> None:
        with self.lock:
            if self._counting:
                state.read += count

    def drop(self, state: SourceState, reason: str, count: int = 1) -> None:
        with self.lock:
            if count and self._counting:
                state.dropped[reason] += count
                if state.live and reason in _FOR_LATENESS and self.clock.now() < state.upstream.catching_up_until_s:
                    state.upstream.lost += count

    def drop_undecoded(self, state: SourceState, reason: str) -> None:
        """A camera's frame, before ``fps`` has had its say. Only the share that it would have kept is lost."""
        with self.lock:
            is_wanted, state.wanted_fraction = divmod(state.wanted_fraction + state.wanted_share, 1)
            self.drop(state, reason if is_wanted else "sampled")

    def pass_over(self, state: SourceState, reason: str, count: int) -> None:
        """Count frames as read and dropped at once. A negative count takes that back."""
        with self.lock:
            self.read(state, count)
            self.drop(state, reason, count)
            if not state.dropped[reason]:
                del state.dropped[reason]

    def deliver(self, items: list[Item], ages_s: list[float], now_s: float) -> None:
        with self.lock:
            if not self._counting:
                raise Aborted
            for item, age_s in zip(items, ages_s, strict=True):
                item.state.delivered += item.frames
                self._store.record_delivery(item, age_s, now_s)

    def stop_counting(self) -> None:
        """Whatever was read and is still in flight will never be delivered."""
        with self.lock:
            for state in self.states:
                self.drop(state, "stopped", state.in_flight)
            self._counting = False

    def announce(
        self, kind: str, state: SourceState, message: str, stage: str | None = None, path: str | None = None
    ) -> None:
        event = Event(kind, state.name, message, self.elapsed_s, stage, path)
        with self.lock:
            self._store.record_event(event)
        self._publish(event)

    def fail(self, state: SourceState, message: str) -> None:
        """Note what is wrong with a source. The others go on, and the caller hears of it at the end."""
        if message not in state.errors[-8:]:
            state.errors.append(message)
            self.announce("failed", state, message)

    def note(self, stage: str, state: SourceState, index: int, started_s: float, work_s: float) -> None:
        """Record work that no budget applies to, such as decoding a frame only because others refer to it."""
        self.spans.append((stage, state, index, started_s, 0.0, work_s, 1, False, get_ident()))

    def note_wait(self, stage: str, state: SourceState, index: int, wait_s: float) -> None:
        """Record a wait that ends now, and that is none of the pipeline's stages' own."""
        self.spans.append((stage, state, index, self.clock.now(), wait_s, 0.0, 1, False, get_ident()))

    def flush(self) -> None:
        """Never on the caller's thread, where Ctrl-C could leave the store half updated."""
        with self.lock:
            if spans := self.spans[:]:
                del self.spans[: len(spans)]
                self._store.record(spans)
