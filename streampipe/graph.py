"""A running pipeline's parts, wired together.

    sources ─► decode ─► filters ─► queues ─► preprocess ─► batch ─► transfer ─► model ─► caller ─► outputs
    registry   Emitter ──────────►            Batcher ─────────────────────►     ModelStage         Saver
       └─► tape ─► ClipRecorder

Each stage has the policy judge its time, and the meter records that for the report. The supervisor calls the ``on_``
methods. No thread refers to the ``Pipeline`` itself, only to this, so a pipeline that is dropped can close.
"""

import contextlib
import math
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from streampipe.batch.batcher import Batcher
from streampipe.batch.clip_tensors import ClipPreprocessor
from streampipe.batch.clips import ClipShape
from streampipe.batch.early import EarlyMaker
from streampipe.batch.lazy import LazyPreprocessor
from streampipe.budgets.backpressure import CallsInWork
from streampipe.budgets.limits import Limits
from streampipe.budgets.meter import Meter
from streampipe.budgets.policy import BudgetPolicy
from streampipe.decode.decoder import make_decoders
from streampipe.decode.emit import FrameFilter
from streampipe.errors import SourceError
from streampipe.frame import Batch
from streampipe.inference.carrying.flow import load_flow
from streampipe.inference.free_running import FreeRunningStage
from streampipe.inference.stage import ModelStage
from streampipe.inference.threads import limit_torch_threads
from streampipe.inference.turns import Turns
from streampipe.motion.gate import StillDropper, load_gate
from streampipe.motion.luma import LumaMaker
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown_message
from streampipe.preprocess.devices import make_preprocessor
from streampipe.preprocess.gpu.loans import Loans, loans_on
from streampipe.preprocess.startup import load_planning
from streampipe.recording.recorder import ClipRecorder
from streampipe.reporting.recorder import Recorder
from streampipe.reporting.snapshot import snapshot
from streampipe.runtime import machine
from streampipe.runtime.channel import Aborted
from streampipe.runtime.clock import Clock
from streampipe.runtime.cores import usable_cores
from streampipe.runtime.state import SourceState
from streampipe.runtime.supervisor import Supervisor
from streampipe.runtime.threads import USER_CODE_PATIENCE_S
from streampipe.saving.annotations import Look, annotate
from streampipe.saving.overlays import Draw, Overlay, Overlays
from streampipe.saving.saver import Saver
from streampipe.sources.cache import Cache
from streampipe.sources.context import SourceContext
from streampipe.sources.registry import SourceRegistry
from streampipe.storage import files
from streampipe.storage.quota import Quota

if TYPE_CHECKING:
    from streampipe.inference.finder import Finder
    from streampipe.serving.server import Server

_SPANS_WORTH_A_FLUSH = 256
_AT_ANY_TIME = contextlib.nullcontext()


class Graph:
    def __init__(
        self,
        options: Options,
        supervisor: Supervisor,
        clock: Clock,
        finder: "Finder | None",
        *,
        has_motion: bool,
        has_photos: bool,
    ) -> None:
        self.options, self.supervisor, self.clock = options, supervisor, clock
        self.cores = cores = options.workers or usable_cores()

        self.recorder = Recorder(trace=options.trace is not None)
        self.meter = Meter(self.recorder, supervisor.events.publish, clock)
        self._finder, model_workers = finder, finder.model.workers if finder else 0
        self.policy = BudgetPolicy(
            Limits(options.budgets, options.batch_size, model_workers, options.detect_every), self.meter
        )

        self.preprocessor = preprocessor = make_preprocessor(options, self.meter)
        self._preprocess_workers = math.ceil(cores * preprocessor.workers_per_core)
        if preprocessor.device.type == "cpu" and (has_photos or preprocessor.fitter.is_random):
            preprocessor.fitter.plans_singly = True
            load_planning()
        carries = options.detect_every != 1
        is_lazy = finder is not None and (carries or has_motion or bool(options.tiles))
        self._for_batches = for_batches = LazyPreprocessor(preprocessor) if is_lazy else preprocessor
        clip_shape = ClipShape(options.clip, options.clip_hop or options.clip) if options.clip else None
        if clip_shape:
            self.policy.limits.hop = clip_shape.hop
            overlaps = clip_shape.hop < clip_shape.length
            self._for_batches = for_batches = ClipPreprocessor(preprocessor, overlaps=overlaps)
        self.batcher = supervisor.watch(Batcher(for_batches, self.policy, options.batch_size, self._preprocess_workers))
        self.batcher.clip_shape = clip_shape
        stage = FreeRunningStage if options.detect_every == "auto" else ModelStage
        self._turns = supervisor.watch(Turns(finder)) if finder and preprocessor.destination else None
        find = self._turns.find if self._turns else finder
        self._calls = CallsInWork(clock)
        self.model = supervisor.watch(stage(self.batcher, self._calls.watching(find), self.policy)) if find else None
        if not finder:
            self.batcher.is_still = StillDropper()
        if carries:
            load_flow()
        if has_motion or options.detect_every == "auto":
            load_gate()

        decoders = make_decoders(options, clock, cores, preprocessor)
        self.cache = Cache(options, options.cache, preprocessor.fitter) if options.cache else None
        filters: list[FrameFilter] = [preprocessor.accept, *([self.cache.keep] if self.cache else [])]
        filters.append(LumaMaker(preprocessor, for_all=carries, is_expected=carries or has_motion))
        context = SourceContext(options, cores, supervisor, self.policy, self.batcher, decoders, filters, self.cache)
        if not (options.output or options.serve or options.cache or is_lazy or has_motion):
            if not clip_shape:
                context.reduction_for = preprocessor.fitter.reduction_for
            if preprocessor.can_make_early and not (finder or options.budgets):
                self.batcher.early = self._early_maker(clip_shape)
        self.sources = SourceRegistry(context)

        quota, self._overlays = Quota(options.output_gb), Overlays()
        self.saver = Saver(options, self.policy, cores, supervisor, quota)
        self.clips = ClipRecorder(options, self.meter, supervisor, quota) if options.record else None
        self.server: Server | None = None
        if options.trace:
            files.make_folder(options.trace.parent)

        self._latest: tuple[SourceState, int] = SourceState(""), 0  # Consumer time is attributed to this frame.
        self._handed_s: float | None = None
        self._has_asked = False
        self._waits_at_end: dict[str, float] | None = None
        self._connect_by_s = math.inf
        self._loans: Loans | None = None

    def _early_maker(self, clips: ClipShape | None) -> EarlyMaker | None:
        if clips and (self.preprocessor.fitter.is_random or clips.hop > clips.length):
            return None  # A clip's draws are made when it is whole, and frames between clips need no tensor.
        rows = clips.length if clips else self.options.batch_size
        return EarlyMaker(self.preprocessor, rows, self.clock, for_clips=clips is not None)

    def on_start(self) -> None:
        options = self.options
        if self.preprocessor.device.type == "cuda":
            self._loans = loans_on(self.preprocessor.device)
        if options.serve:
            from streampipe.serving.server import Server

            threads = self.supervisor.new_thread_group()
            self.server = Server(options.serve, options.token, partial(self.report, brief=True), threads, self.clock)
            self.supervisor.events.subscribe(self.server.journal.note)
        self._start_model()
        self.meter.began_s = self.recorder.began_s = began_s = self.clock.now()
        self.batcher.deadline_s = began_s + (options.duration or math.inf)
        self.sources.start()
        if self.preprocessor.takes_gpu_frames:
            self.sources.wait_for_paced_files()
        if self.sources.unreached():
            self._connect_by_s = began_s + (options.connect_timeout or math.inf)
        for _ in range(self._preprocess_workers):
            self.supervisor.workers.start("preprocess", self.batcher.work, USER_CODE_PATIENCE_S)
        self.saver.start()
        if self.clips:
            self.clips.start()
        self._record_depths()

    def on_tick(self) -> None:
        self._record_depths()
        if len(self.meter.spans) >= _SPANS_WORTH_A_FLUSH:
            self.meter.flush()
        self.sources.tick()
        self.saver.tick()
        if self.clock.now() >= self._connect_by_s and not any(state.is_joining for state in self.meter.states):
            self._connect_by_s = math.inf
            if causes := self.sources.unreached():
                hint = " (connect_timeout gives a slow camera longer)" * any("timed out" in each for each in causes)
                raise SourceError("; ".join(causes) + hint)

    def on_drained(self) -> None:
        self._waits_at_end = self._waits_s()
        self.meter.ended_s = self.clock.now()
        self.meter.stop_counting()
        self.preprocessor.free_memory()
        self._for_batches.free_memory()
        self._loans = None
        if self.batcher.early:
            self.batcher.early.free_memory()
        if self.cache:
            self.cache.close()

    def on_close(self) -> None:
        self.saver.finish()
        if self.clips:
            self.clips.finish()
        if self.saver.sinks:  # Writing is part of the run.
            self.meter.ended_s = self.clock.now()
        if self.server:
            self.server.close()
        self.meter.flush()
        if self.options.trace and self.meter.began_s is not None:
            from streampipe.reporting.trace import write_trace

            write_trace(self.options.trace, self.recorder, self.policy.limits.stages)

    def next_batch(self) -> Batch | None:
        """None at the end, or once a stop has been asked for."""
        try:
            self._has_asked, away_s = True, self._time_consumer()
            self.saver.wait_for_room()
            self.supervisor.check()
            if loans := self._loans:
                loans.collect_if_due()
            with self._turns.caller_waiting() if self._turns else _AT_ANY_TIME:
                handed = (self.model or self.batcher).next_batch(away_s)
        except Aborted:
            return None
        if handed is None:
            return None
        batch, items = handed
        self._handed_s, self._latest = self.clock.now(), (items[0].state, items[0].index)
        if self.server:
            self.server.gallery.show(batch, items)
        if self.clips:
            self.clips.note_delivered(batch, items)
        return batch

    def save(self, batch: Batch, boxes: Any, labels: Any, scores: Any, draw: Draw | None, show_results: bool) -> None:
        annotated_frames = annotate(batch.frames, batch.results if boxes is None else boxes, labels, scores)
        if draw or not show_results:
            annotated_frames = [
                each._replace(
                    look=Look(Overlay(draw, each.frame, each.result, self._overlays) if draw else None, show_results)
                )
                for each in annotated_frames
            ]
        if self.clips:
            self.clips.note_saved(annotated_frames)
        if self.server:
            self.server.gallery.show_annotated(annotated_frames)
        if self.saver.sinks:
            self.saver.save(annotated_frames)

    def time_callers_stage(self, name: str, started_s: float) -> float:
        """Judge a step of the caller's that ends now. Returns how long it took."""
        work_s = self.clock.now() - started_s
        self.policy.observe(name, *self._latest, started_s, 0.0, work_s)
        return work_s

    def report(self, *, brief: bool = False) -> dict[str, Any]:
        sections: dict[str, Any] = {"machine": machine.summary(self.cores), "options": self.options.describe()}
        sections |= self.preprocessor.fallbacks.describe()
        sections |= self.preprocessor.describe() | ({"saves": self.saver.counts()} if self.saver.sinks else {})
        if failure := self.supervisor.failure:
            sections["failure"] = shown_message(failure)
        sections["waiting_s"] = self._waits_s() if self._waits_at_end is None else self._waits_at_end
        return snapshot(self.recorder, self.policy, sections, brief=brief)

    def _waits_s(self) -> dict[str, float]:
        """For how long the pipeline has now been waiting for the model to return, and for the caller to ask."""
        away_since_s = self._handed_s if self._has_asked else self.meter.began_s
        has_more = not all(state.is_finished for state in list(self.meter.states))
        away_s = self.clock.now() - away_since_s if away_since_s is not None and has_more else 0.0
        return {"model": round(self._calls.longest_s(), 3), "consumer": round(away_s, 3)}

    def _start_model(self) -> None:
        """Returns once its threads are ready for frames."""
        for _ in range(self.model.threads if self.model else 0):
            is_ready = threading.Event()
            self.supervisor.workers.start("model", partial(self._run_model, is_ready), USER_CODE_PATIENCE_S)
            is_ready.wait()

    def _run_model(self, is_ready: threading.Event) -> None:
        """A stop waits for the call in progress: a thread that is left inside torch can abort the process at exit."""
        assert self.model and self._finder
        workers, longest_s = self._finder.model.workers, self._finder.model.warm_up_s or 0.0
        try:
            limit_torch_threads(max(self.cores // workers, 1))
            if self.preprocessor.device.type == "cuda":  # A batch does not wait for late cameras, so any size may come.
                self._finder.warm_up_thread(for_every_size=self.sources.may_be_timed)
        finally:
            is_ready.set()
        work_s: float | None = 0.0
        while work_s is not None:
            longest_s = max(longest_s, work_s)
            self.supervisor.workers.set_patience(USER_CODE_PATIENCE_S + 2 * workers * longest_s)
            work_s = self.model.work_once()

    def _time_consumer(self) -> float:
        handed_s, self._handed_s = self._handed_s, None
        return math.inf if handed_s is None else self.time_callers_stage("consumer", handed_s)

    def _record_depths(self) -> None:
        depths = self.batcher.depths() | ({"save": self.saver.depth} if self.saver.sinks else {})
        depths |= {"model": self.model.depth} if self.model else {}
        with self.meter.lock:
            self.recorder.record_depths(depths, self.clock.now())
