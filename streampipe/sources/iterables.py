"""The application's own pictures, from a generator or any other iterable."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from streampipe.errors import ConfigError, SourceError
from streampipe.options.pipeline import Options
from streampipe.options.source import Source
from streampipe.picture import Picture
from streampipe.runtime.state import SourceState
from streampipe.runtime.threads import NETWORK_PATIENCE_S
from streampipe.sources.base import ResolvedSource
from streampipe.sources.context import SourceContext
from streampipe.sources.file.image_task import IMAGES_PER_S
from streampipe.sources.file.playlist import Turn
from streampipe.sources.file.workers import DecodeWorker
from streampipe.sources.push import PushSource

_AHEAD = 8  # pictures that one thread may queue ahead


def is_picture(value: Any) -> bool:
    """An array, a tensor or a PIL image."""
    return hasattr(value, "shape") or hasattr(value, "getbands")


def _is_source(value: Any) -> bool:
    return isinstance(value, str | int | os.PathLike | Source | PushSource) or hasattr(value, "read")


@dataclass(frozen=True)
class IterableSource(ResolvedSource):
    """Nothing is taken from it before the pipeline starts, as a generator may block."""

    is_stored = False

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        given: Any = settings.location
        if is_picture(given):
            is_iterable = len(getattr(given, "shape", ())) == 4
        else:
            is_iterable = isinstance(given, Iterable) or hasattr(given, "__getitem__")
            is_iterable &= not isinstance(given, str | bytes) and not hasattr(given, "read")
        return [cls(getattr(given, "__name__", "frames").strip("<>"), settings)] if is_iterable else []

    @property
    def label(self) -> str:
        return self.name

    def check_options(self, options: Options) -> None:
        if self.settings.loop:
            raise self._cannot_loop()

    def start(self, context: SourceContext, state: SourceState) -> None:
        if not self.settings.live:
            return context.registry.enqueue(state, self.read)
        from streampipe.sources.camera.feed import LiveFeed

        feed = LiveFeed(context, self.settings, state, grace=0)
        state.connected = True
        context.supervisor.workers.start("read", partial(self._read_live, context, state, feed), NETWORK_PATIENCE_S)

    def read(self, turn: Turn) -> None:
        context, state, options = turn.context, turn.state, turn.context.options
        context.supervisor.workers.set_patience(NETWORK_PATIENCE_S)  # It may be waiting for a device or a queue.
        rate = self.settings.fps or IMAGES_PER_S
        state.interval_s, started_s = 1 / rate, context.clock.now()
        values = self._values(context, state)
        for index, value in itertools.takewhile(lambda each: each[0] / rate < (options.end or math.inf), values):
            if index / rate >= options.start and (picture := self._picture(context, state, index, value)):
                context.meter.read(state)
                turn.submit(_PictureTask(state, index, index / rate, picture, started_s, context.clock.now()))
            started_s = context.clock.now()

    def _read_live(self, context: SourceContext, state: SourceState, feed: Any) -> None:
        try:
            for index, value in self._values(context, state):
                if picture := self._picture(context, state, index, value):
                    feed.offer_now(picture)
        except SourceError as error:
            context.meter.fail(state, str(error))
        feed.close()

    def _values(self, context: SourceContext, state: SourceState) -> Iterator[tuple[int, Any]]:
        try:
            values = iter(self.location)
            for index, value in enumerate(values):
                if not index and _is_source(value):  # It lists sources, as ``Path.glob`` does.
                    return context.registry.replace(state, self.as_sources(itertools.chain([value], values)))
                yield index, value
                if state.removed or context.supervisor.stopping:
                    return
        except Exception as error:
            state.cause = error
            raise SourceError(f"{self.label}: iterating over it raised {error!r}") from error

    def as_sources(self, values: Iterable[Any]) -> list[Source]:
        return [
            each if isinstance(each, Source) else dataclasses.replace(self.settings, location=each) for each in values
        ]

    def _picture(self, context: SourceContext, state: SourceState, index: int, value: Any) -> Picture | None:
        """A copy, as a generator may fill the same array again."""
        from streampipe.preprocess.arrays import from_any

        try:
            return from_any(value, copy=True, ambiguous_is_hwc=True)
        except (ConfigError, OSError) as error:
            context.meter.pass_over(state, "corrupt", 1)
            context.meter.fail(state, message := f"{self.label}: item {index}: {error}")
            if isinstance(error, OSError):  # PIL reads a file only now, and the next one may be whole.
                return None
            raise SourceError(message) from None


@dataclass(frozen=True)
class _PictureTask:
    state: SourceState
    index: int
    time_s: float
    picture: Picture
    started_s: float
    ended_s: float

    def run(self, worker: DecodeWorker) -> None:
        worker.emit(self.state, self.index, self.time_s, self.picture, self.started_s, self.ended_s - self.started_s)
        worker.flush(_AHEAD)
