"""The sources of one pipeline: starting them, and adding and removing them while it runs."""

import time
from collections.abc import Callable

from streampipe.errors import SourceError, bad_choice
from streampipe.options.source import Source
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import SourceState
from streampipe.sources.base import ResolvedSource
from streampipe.sources.context import SourceContext
from streampipe.sources.file.playlist import Playlist, Turn
from streampipe.sources.resolve import resolve

_MOST_ERRORS_SHOWN = 1000
_LONGEST_START_S, _POLL_S = 10.0, 0.01


class SourceRegistry:
    def __init__(self, context: SourceContext) -> None:
        context.registry = self
        self._context = context
        self._lock = new_lock()
        self._sources: dict[str, tuple[ResolvedSource, SourceState]] = {}
        self._playlists = {paced: Playlist(context, paced=paced) for paced in (False, True)}
        self._tickers: list[Callable[[], bool]] = []
        self._started = self._starting = False
        self._awaits_source = False  # The last camera was removed, so the run is held open for another.

    @property
    def names(self) -> list[str]:
        return list(self._sources)

    @property
    def may_be_timed(self) -> bool:
        """Whether any source is paced or may turn out to be live."""
        return any(
            state.timed or source.settings.live or not source.is_stored for source, state in self._sources.values()
        )

    def add(self, sources: list[ResolvedSource]) -> None:
        context, added = self._context, []
        with self._lock:
            for source in sources:
                paced = context.options.realtime or bool(source.settings.loop)
                state = SourceState(source.name, source.settings.priority, timed=paced, roi=source.settings.roi)
                state.fps = source.settings.fps
                state.keeps_still = context.options.records_motion and not source.settings.motion
                state.motion = float(source.settings.motion or state.keeps_still)
                self._sources[source.name] = source, state
                context.meter.states.append(state)
                source.attach(context, state)
                added.append((source, state))
            if self._started:
                self._start(added)
            if self._awaits_source:
                self._awaits_source = False
                context.batcher.release()

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in self._sources:
                raise bad_choice("source", name, self._sources)
            source, state = self._sources.pop(name)
            was_camera = (state.live or source.is_camera or bool(source.settings.loop)) and not state.ended
            is_last = all(other.is_finished for _, other in self._sources.values())
            self._context.batcher.hold_open()
            state.removed = True
            self._context.policy.set_playing(state, False)
            if was_camera and is_last and not self._awaits_source:
                self._awaits_source = True
            else:
                self._context.batcher.release()  # which has a waiting caller look again

    def replace(self, state: SourceState, given: list[Source]) -> None:
        """A source that has given no frame turned out to be a list of sources."""
        sources = resolve(given, self._context.options, [name for name in self.names if name != state.name])
        with self._lock:
            self._sources.pop(state.name, None)
            with self._context.meter.lock:
                self._context.meter.states.remove(state)
            self.add(sources)

    def start(self) -> None:
        with self._lock:
            self._started = True
            self._start(list(self._sources.values()))

    def wait_for_paced_files(self) -> None:
        """Until each has a frame. Starting a decoder on a card holds up the others, so none should play yet."""
        context = self._context
        if any(
            source.settings.loop or source.settings.live or not source.is_stored for source, _ in self._sources.values()
        ):
            return
        until_s = time.monotonic() + _LONGEST_START_S
        while time.monotonic() < until_s and not context.supervisor.stopping:
            if all(state.read or state.errors or not state.timed for state in context.policy.playing):
                return
            time.sleep(_POLL_S)

    def enqueue(self, state: SourceState, read: Callable[[Turn], None], *, apart: bool = False) -> None:
        """Have ``read`` called when the source's turn comes. One that cannot wait, or never ends, is read ``apart``."""
        with self._lock:
            playlist = Playlist(self._context, paced=state.timed) if apart else self._playlists[state.timed]
            playlist.append(state, read)
            if apart or not self._starting:
                playlist.start_readers()

    def keep_ticking(self, ticker: Callable[[], bool]) -> None:
        """Have the supervisor call ``ticker`` ten times a second, until it returns False."""
        self._tickers.append(ticker)

    def tick(self) -> None:
        for ticker in list(self._tickers):
            if not ticker():
                self._tickers.remove(ticker)

    def unreached(self) -> list[str]:
        """Why no source has given anything, if so and cameras are still trying."""
        states = self._context.meter.states
        if any(state.ever_connected or (state.read and not state.unreached) for state in states):
            return []
        return [state.unreached for state in states if state.unreached and not state.removed]

    def raise_errors(self) -> None:
        """At the end, so that one bad source does not stop the others."""
        errors, states = self.unreached(), self._context.meter.states
        for state in states:
            lost = state.dropped["corrupt"] + state.dropped["failed"]
            is_counted = lost > 0 and len(state.errors) == 1 and state.read > 1
            errors += [message + f" ({lost:,} of {state.read:,} frames lost)" * is_counted for message in state.errors]
        if not errors:
            return
        lines = errors[:_MOST_ERRORS_SHOWN]
        if len(errors) > len(lines):
            lines.append(f"and {len(errors) - len(lines):,} more")
        if len(errors) > 1:
            lines.insert(0, f"{len(errors):,} problems with the sources:")
        raise SourceError("\n  ".join(lines)) from next((state.cause for state in states if state.cause), None)

    def _start(self, added: list[tuple[ResolvedSource, SourceState]]) -> None:
        """Readers start after all are listed, so that each knows how many others there are."""
        self._starting = True
        try:
            for source, state in added:
                source.start(self._context, state)
        finally:
            self._starting = False
        for playlist in self._playlists.values():
            playlist.start_readers()
