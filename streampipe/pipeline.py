"""The library's front door."""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from streampipe.budgets.limits import STAGES, STAGES_WITHOUT_MODEL, Budget, check_after_delivery, parse_budget
from streampipe.errors import ConfigError, SourceError, bad_choice
from streampipe.options import checks
from streampipe.options.definition import from_mapping
from streampipe.options.keywords import PipelineKeywords
from streampipe.options.pipeline import Options
from streampipe.options.signatures import documented
from streampipe.options.source import Sources
from streampipe.reporting.report import Report
from streampipe.runtime.clock import Clock
from streampipe.runtime.events import Event
from streampipe.runtime.state import SourceState
from streampipe.runtime.supervisor import Phase, Supervisor
from streampipe.sources.images import ImageSource
from streampipe.sources.resolve import resolve
from streampipe.sources.video import VideoSource

if TYPE_CHECKING:
    import asyncio

    from streampipe.frame import Batch, Frame
    from streampipe.graph import Graph
    from streampipe.inference.finder import Finder
    from streampipe.saving.overlays import Draw

_MANY_PHOTOS = 64  # Past this, planning in compiled code is worth loading it.


def _is_in_event_loop() -> bool:
    return "asyncio" in sys.modules and sys.modules["asyncio"]._get_running_loop() is not None


def _load_if_alive(pipeline: "weakref.ref[Pipeline]") -> None:
    if alive := pipeline():
        alive._load()


@documented(PipelineKeywords, Options)
class Pipeline:
    """Turns sources into batches of tensors, once.

    >>> with Pipeline("camera.mp4", size=640, batch_size=4, output="out/") as pipe:  # doctest: +SKIP
    ...     for batch in pipe:
    ...         pipe.save(batch, model(batch.tensor))

    ``source`` is a path, a folder, a glob, a URL, a camera's number, a file object, a ``PushSource``, an iterable of
    pictures or a ``Source``; or a list of those, or a dict of them by name.
    """

    def __init__(self, source: Sources, *, clock: Clock | None = None, **options: Unpack[PipelineKeywords]) -> None:
        self.options = from_mapping(Options, options)
        self._given = options
        self._first_sources = resolve(source, self.options)
        if all(complaints := [each.complaint or "" for each in self._first_sources]):
            raise SourceError("; ".join(complaints))
        if self.options.auto_record and not any(isinstance(each, VideoSource) for each in self._first_sources):
            raise ConfigError("record copies compressed video, which none of these sources has")
        if self.options.detect_every == "auto" and not self.options.realtime:
            for each in self._first_sources:
                if each.files and not (each.settings.loop or each.settings.live) and each.is_stored:
                    raise ConfigError(
                        f"{each.name}: detect_every=auto needs a clock to keep: set realtime, or give a number"
                    )
        self._supervisor, self._clock = Supervisor(), clock or Clock()
        self._loaded: Graph | None = None
        self._load_lock = threading.Lock()
        self._in_with = self._is_used_up = False
        self._consumer: threading.Thread | None = None  # the thread that iterates, to which failures belong
        self._stages_used = set(STAGES_WITHOUT_MODEL if self.options.model is None else STAGES)
        self._awaited: asyncio.Future[Batch | None] | None = None
        if self.options.on_event:
            self.subscribe(self.options.on_event)
        for each in self._first_sources:
            each.reserve(partial(_load_if_alive, weakref.ref(self)))
        if not _is_in_event_loop():  # There, loading is left to first use, which ``async with`` does on a thread.
            self._load()
        weakref.finalize(self, self._supervisor.abandon)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **options: Unpack[PipelineKeywords]) -> Self:
        """Sources and options from a TOML file. Options given here win."""
        from streampipe.options.config_file import read_config

        sources, stored, _ = read_config(path)
        stored.update(options)
        return cls(sources, **stored)

    @property
    def _graph(self) -> "Graph":
        return self._loaded or self._load()

    def _load(self) -> "Graph":
        """Import torch and load the kernels, which takes seconds. A mistake in the arguments does not wait for it."""
        with self._load_lock:
            if self._loaded is None:
                from streampipe.preprocess.startup import loading_kernel

                with loading_kernel():
                    from streampipe.graph import Graph

                finder = None if self.options.model is None else self._load_model()
                has_motion = self.options.records_motion or any(each.settings.motion for each in self._first_sources)
                has_photos = (
                    sum(len(each.files) for each in self._first_sources if isinstance(each, ImageSource)) > _MANY_PHOTOS
                )
                graph = Graph(
                    self.options, self._supervisor, self._clock, finder, has_motion=has_motion, has_photos=has_photos
                )
                graph.sources.add(self._first_sources)
                self._loaded = self._supervisor.graph = graph
            return self._loaded

    def _load_model(self) -> "Finder":
        """The options change, as the model brings its own preprocessing."""
        from streampipe.inference.finder import Finder
        from streampipe.inference.models.loading import load_model, options_with

        model = load_model(self._given)
        self.options = from_mapping(Options, options_with(model, self._given))
        finder = Finder(model, self.options)
        finder.warm_up()
        return finder

    # Starting and stopping.

    def __enter__(self) -> Self:
        self._check_usable(is_new_use=True)
        self._load()
        self._in_with = self._supervisor.is_held = True
        self._consumer = threading.current_thread()
        try:
            self._supervisor.start()
        except BaseException:
            self._let_go()
            raise
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception):
            self._supervisor.note_failure(error)
        try:
            self._let_go()
            failure = self._supervisor.take_failure()
        finally:
            self._in_with = False
        if failure and error is None:
            raise failure
        if failure and error:  # The caller's own exception is the one to see.
            error.add_note(f"The pipeline also failed, with {failure!r}")

    def close(self) -> None:
        """Stop every thread and finish all writes. A batch that was delivered can still be saved afterwards.

        Any thread may call it, any number of times, also in a callback or a signal handler. Where it cannot wait, as
        on one of the pipeline's own threads, it only asks for the stop.
        """
        self._supervisor.close()
        consumer = self._consumer
        is_owed_elsewhere = (
            consumer not in (None, threading.current_thread())
            and consumer.is_alive()
            and (self._in_with or not self._is_used_up)
        )
        if not is_owed_elsewhere and not self._supervisor.is_inside:
            self._supervisor.raise_failure()

    def _let_go(self) -> None:
        """The with block or the loop is over."""
        self._is_used_up, self._supervisor.is_held = True, False
        self._supervisor.close()
        if self._supervisor.has_closed_here:
            self._supervisor.call(self._graph.saver.close_sinks)

    def _check_usable(self, *, is_new_use: bool = False) -> None:
        self._supervisor.check_process()
        if self._is_used_up or (is_new_use and self._supervisor.is_closing and not self._in_with):
            raise ConfigError(
                "this pipeline has finished, and runs only once: make a new one. "
                "To leave its loop and go on later, use it in a with block"
            )

    # Batches.

    def __iter__(self) -> Iterator["Batch"]:
        """Outside a ``with`` block, leaving the loop closes the pipeline."""
        self._check_usable(is_new_use=True)
        self._supervisor.is_held = True
        try:
            while (batch := self._next()) is not None:
                yield batch
                del batch  # so that its memory can serve the next one
        finally:
            if not self._in_with:
                self._let_go()

    def __next__(self) -> "Batch":
        if (batch := self._next()) is None:
            raise StopIteration
        return batch

    def _next(self) -> "Batch | None":
        supervisor = self._supervisor
        self._check_usable()
        graph, self._consumer = self._graph, threading.current_thread()
        try:
            if supervisor.phase is Phase.NEW:
                supervisor.start()
            if (batch := supervisor.call(graph.next_batch)) is not None:
                return batch
        except Exception as error:
            supervisor.fail(error)  # A worker's may have come first.
        except BaseException:
            with contextlib.suppress(Exception):  # The interrupt is the one to see.
                self._end_batches()
            raise
        ran_to_its_end = not supervisor.stopping
        self._end_batches()
        if ran_to_its_end:
            graph.sources.raise_errors()
            self._check_stages_used()
        return None

    def _end_batches(self) -> None:
        """Within a ``with`` block, saving goes on in the background."""
        try:
            (self._supervisor.drain if self._in_with else self._supervisor.close)()
            failure = self._supervisor.take_failure()
        finally:
            self._is_used_up = True
        if not self._in_with:
            self._let_go()
        if failure := failure or self._supervisor.take_failure():
            raise failure

    def _check_stages_used(self) -> None:
        if any(state.delivered for state in self.source_states):
            for name in self.options.budgets.keys() - self._stages_used:
                raise bad_choice(
                    "budget stage", name, [*self._graph.policy.limits.stages, "a name that is given to pipe.stage()"]
                )

    # asyncio. Every call that may block runs on a thread.

    async def __aenter__(self) -> Self:
        import asyncio

        return await asyncio.wrap_future(self._supervisor.async_calls.submit(self.__enter__))

    async def __aexit__(self, *error: Any) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, *error)  # The pipeline's own thread may be waiting for a camera.

    def __aiter__(self) -> AsyncIterator["Batch"]:
        self._check_usable(is_new_use=True)
        return self

    async def __anext__(self) -> "Batch":
        """A wait that is cancelled, as by a timeout, loses no batch: the next one takes it up."""
        import asyncio

        if self._awaited is None:
            self._awaited = asyncio.wrap_future(self._supervisor.async_calls.submit(self._next))
        try:
            batch = await asyncio.shield(self._awaited)
        except Exception:
            self._awaited = None
            raise
        self._awaited = None
        if batch is None:
            raise StopAsyncIteration
        return batch

    # While it runs.

    def save(
        self,
        batch: "Batch",
        boxes: Any = None,
        labels: Any = None,
        scores: Any = None,
        *,
        draw: "Draw | None" = None,
        show_results: bool = True,
    ) -> None:
        """Have a batch drawn and written in the background. Each argument has one entry for each frame.

        Boxes are xyxy in tensor pixels. An entry of ``boxes`` may also be a torchvision detector's dict, Ultralytics'
        ``Results`` or supervision's ``Detections``, each taken whole, or a ``Result`` in picture pixels. Without
        ``boxes``, the batch's own ``results`` are saved.

        ``draw(image, frame, result)`` draws on each full-size RGB picture, in order and in the background. The results
        are drawn over that, unless ``show_results`` is false.
        """
        if draw is not None:
            checks.function("draw", draw)
        if not (self.options.output or self.options.serve or self.options.record):
            raise ConfigError("save needs somewhere to write: give the Pipeline an output, such as output='out/'")
        self._supervisor.call(self._graph.save, batch, boxes, labels, scores, draw, show_results)
        self._raise_late_failure()

    def record(self, frame: "Frame", before: float = 5, after: float = 5) -> Path:
        """Have so many seconds around a frame copied from its source's packets to a clip. Returns the clip's path.

        A request that overlaps the source's last clip extends it. A ``recorded`` event says when a clip is finished.
        """
        if self._graph.clips is None:
            raise ConfigError("record needs somewhere to write: give the Pipeline a folder, such as record='clips/'")
        path = self._supervisor.call(self._graph.clips.record, frame, before, after)
        self._raise_late_failure()
        return path

    def _raise_late_failure(self) -> None:
        if self._supervisor.phase is Phase.CLOSED and self._is_used_up and not self._in_with:
            self._supervisor.raise_failure()  # It was written at once, and there is no later chance to say.

    @contextlib.contextmanager
    def stage(self, name: str, budget: str | Budget | None = None) -> Iterator[None]:
        """Time a step of your own, as a stage in the report. Its budget may also be in the ``budgets`` option."""
        if name in STAGES_WITHOUT_MODEL or not name or ":" in name:
            taken = ", ".join(STAGES_WITHOUT_MODEL)
            raise ConfigError(f"a stage's name must have no colon and be none of {taken}, unlike {name!r}")
        graph = self._graph
        name = "second model" if name == "model" and graph.model else name
        if budget is not None:
            graph.policy.limits.set(name, check_after_delivery(name, parse_budget(name, budget)))
        self._stages_used.add(name)
        started_s = self._clock.now()
        yield
        self._supervisor.call(graph.time_callers_stage, name, started_s)

    @property
    def sources(self) -> list[str]:
        return self._loaded.sources.names if self._loaded else [each.name for each in self._first_sources]

    def add(self, source: Sources) -> list[str]:
        """Add sources, also while running. Returns their names."""
        if self._supervisor.stopping:
            raise ConfigError("this pipeline has ended, so no source can be added")
        sources = resolve(source, self.options, self.sources)
        self._supervisor.call(self._graph.sources.add, sources)
        return [each.name for each in sources]

    def remove(self, name: str) -> None:
        """Stop a source. It stays in the report. If it was the last camera, the pipeline waits for ``add``."""
        self._supervisor.call(self._graph.sources.remove, name)

    def subscribe(self, callback: Callable[[Event], object]) -> None:
        """Have ``callback`` called with each event, on a thread that no frame waits for."""
        self._supervisor.events.subscribe(callback)

    @property
    def url(self) -> str | None:
        """Where ``serve`` listens, once the pipeline has started."""
        return self._loaded.server.url if self._loaded and self._loaded.server else None

    @property
    def source_states(self) -> list[SourceState]:
        """Each source's running counts, for a progress display. They are the pipeline's own: do not change them."""
        return self._graph.meter.states

    def report(self) -> Report:
        return Report(self._supervisor.call(self._graph.report))


def consume(pipe: Pipeline, batches: Iterable["Batch"]) -> None:
    """The whole of a command's application: save each batch, if there is anywhere to."""
    for batch in batches:
        if pipe.options.output or pipe.options.serve:
            pipe.save(batch)
