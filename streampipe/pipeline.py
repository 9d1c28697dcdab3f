"""The library's front door."""

import contextlib
import os
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, Unpack

from streampipe.budgets.limits import STAGES, Budget, parse_budget
from streampipe.cli import process
from streampipe.errors import ConfigError, SourceError, bad_choice
from streampipe.options.definition import from_mapping
from streampipe.options.keywords import PipelineKeywords
from streampipe.options.pipeline import Options
from streampipe.options.signatures import documented
from streampipe.options.source import Sources
from streampipe.reporting.report import Report
from streampipe.runtime.clock import Clock
from streampipe.runtime.events import Event
from streampipe.runtime.state import SourceState
from streampipe.sources.resolve import resolve

if TYPE_CHECKING:
    import asyncio

    from streampipe.frame import Batch


@documented(PipelineKeywords, Options)
class Pipeline:
    """Turns sources into batches of tensors. docs/python.md lists the options.

    >>> with Pipeline("camera.mp4", size=640, batch_size=4, output="out/") as pipe:  # doctest: +SKIP
    ...     for batch in pipe:
    ...         pipe.save(batch, model(batch.tensor))
    """

    def __init__(self, source: Sources, *, clock: Clock | None = None, **options: Unpack[PipelineKeywords]) -> None:
        self.options = from_mapping(Options, options)
        entries = resolve(source, self.options)
        if all(entry.kind == "missing" for entry in entries):
            raise SourceError("; ".join(entry.complaint for entry in entries))
        with process.loading():  # only now: a mistake above should not wait for torch
            from streampipe.graph import Graph

            self._graph = Graph(self.options, clock or Clock())
        self._graph.registry.add(entries)
        self._entered = self._closed_early = self._ended = False
        self._stages_used = set(STAGES)
        self._awaited: asyncio.Future[Batch | None] | None = None
        weakref.finalize(self, self._graph.abandon)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Unpack[PipelineKeywords]) -> Self:
        """Sources and options from a TOML file. Options given here win."""
        from streampipe.options.config_file import read_config

        sources, stored, _ = read_config(path)
        stored.update(options)
        return cls(sources, **stored)

    def __enter__(self) -> Self:
        self._graph.start()
        self._entered = True
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._entered = False
        if kind is None:
            self.close()
        else:  # The caller's own exception is the one to see.
            self._graph.close()

    def __iter__(self) -> Iterator["Batch"]:
        """Outside a ``with`` block, leaving the loop closes the pipeline."""
        if self._closed_early:
            raise ConfigError("this pipeline was closed when its loop was left; to go on later, use it in a with block")
        try:
            while (batch := self._next()) is not None:
                yield batch
                del batch  # so that its memory can serve the next one
        finally:
            if not self._entered:
                self._closed_early = not self._ended
                self._graph.close()

    def __next__(self) -> "Batch":
        if (batch := self._next()) is None:
            raise StopIteration
        return batch

    def _next(self) -> "Batch | None":
        if self._ended:
            return None
        graph = self._graph
        try:
            if not self._entered:
                graph.start()
            if (batch := graph.next_batch()) is not None:
                return batch
            was_closed = graph.supervisor.stopping.is_set()
        except BaseException:
            self._end()
            raise
        self._end()
        graph.raise_failure()
        if not was_closed:
            graph.raise_source_errors()
            self._check_stages_used()
        return None

    def _end(self) -> None:
        self._ended = True
        (self._graph.stop if self._entered else self._graph.close)()

    def _check_stages_used(self) -> None:
        if any(state.delivered for state in self._graph.meter.states):
            for name in self.options.budgets.keys() - self._stages_used:
                raise bad_choice("budget stage", name, [*STAGES, "a name that is given to pipe.stage()"])

    async def __aenter__(self) -> Self:
        import asyncio

        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *error: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, *error)

    def __aiter__(self) -> AsyncIterator["Batch"]:
        return self

    async def __anext__(self) -> "Batch":
        """A wait that is cancelled, as by a timeout, loses no batch: the next one takes it up."""
        import asyncio

        if self._awaited is None:
            self._awaited = asyncio.wrap_future(self._graph.call_in_background(self._next))
        try:
            batch = await asyncio.shield(self._awaited)
        except Exception:
            self._awaited = None
            raise
        self._awaited = None
        if batch is None:
            raise StopAsyncIteration
        return batch

    def save(self, batch: "Batch", boxes: Any = None, labels: Any = None, scores: Any = None) -> None:
        """Have a batch drawn and written in the background. Each argument has one entry for each frame.

        Boxes are xyxy in tensor pixels. An entry of ``boxes`` may also be a torchvision detector's dict or
        supervision's ``Detections``, labels and scores included.
        """
        from streampipe.saving.annotations import annotate

        graph = self._graph
        if not graph.saver.sinks and not self.options.serve:
            raise ConfigError("save needs somewhere to write: give the Pipeline an output, such as output='out/'")
        annotated_frames = annotate(batch.frames, boxes, labels, scores)
        if graph.server:
            graph.server.gallery.show_annotated(annotated_frames)
        graph.saver.save(annotated_frames)

    @contextlib.contextmanager
    def stage(self, name: str, budget: str | Budget | None = None) -> Iterator[None]:
        """Time a step of your own, as a stage in the report. Its budget may also be in the ``budgets`` option."""
        if name in STAGES or not name or ":" in name:
            raise ConfigError(f"a stage's name must have no colon and be none of {', '.join(STAGES)}, unlike {name!r}")
        graph = self._graph
        if budget is not None:
            graph.meter.budgets.set(name, parse_budget(name, budget))
        self._stages_used.add(name)
        started_s = graph.clock.now()
        yield
        graph.meter.observe(name, *graph.latest, started_s, 0.0, graph.clock.now() - started_s)

    @property
    def sources(self) -> list[str]:
        return list(self._graph.registry.playing)

    def add(self, source: Sources) -> list[str]:
        """Add sources, also while running. Returns their names."""
        if self._graph.supervisor.stopping.is_set():
            raise ConfigError("this pipeline has ended, so no source can be added")
        entries = resolve(source, self.options, self.sources)
        self._graph.registry.add(entries)
        return [entry.name for entry in entries]

    def remove(self, name: str) -> None:
        """Stop a source. It stays in the report."""
        self._graph.registry.remove(name)

    def subscribe(self, callback: Callable[[Event], object]) -> None:
        """Have ``callback`` called with each event, on a thread that no frame waits for."""
        self._graph.subscribers.add(callback)

    @property
    def url(self) -> str | None:
        """Where ``serve`` listens, once the pipeline has started."""
        return self._graph.server.url if self._graph.server else None

    @property
    def source_states(self) -> list[SourceState]:
        """Each source's running counts, for a progress display. They are the pipeline's own: do not change them."""
        return self._graph.meter.states

    def report(self) -> Report:
        return Report(self._graph.report())

    def close(self) -> None:
        """Stop every thread and finish all writes. Any thread may call it, any number of times."""
        self._graph.close()
        self._graph.raise_failure()
