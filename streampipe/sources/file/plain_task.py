"""A task that reads the rest of a file the plain way, on a decoding thread."""

import contextlib
import math

from streampipe.decode.container import Demuxer
from streampipe.decode.pictures import UnreadableFrame
from streampipe.errors import SourceError
from streampipe.runtime.threads import DECODER_PATIENCE_S, NETWORK_PATIENCE_S
from streampipe.sources.file.job import FileJob, Ledger
from streampipe.sources.file.numbering import Choice
from streampipe.sources.file.plain import Loss, PlainDecoding, PlainFrame
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import Doubt, why_plain
from streampipe.sources.file.strategy import one_decoder
from streampipe.sources.file.taping import taped
from streampipe.sources.file.truncation import DAMAGED, check_end
from streampipe.sources.file.workers import DecodeWorker
from streampipe.sources.tape import Tape


class PlainTask:
    def __init__(self, job: FileJob, ledger: Ledger, next_index: int, opened: Demuxer | None = None) -> None:
        """The frames before ``next_index`` are dealt with. ``opened`` stands at the file's start."""
        self._job, self._ledger, self._next_index, self._opened = job, ledger, next_index, opened
        self._wanted = 0

    def run(self, worker: DecodeWorker) -> None:
        job, threads = self._job, worker.context.supervisor.workers
        job.begin(self._ledger, worker)
        threads.set_patience(DECODER_PATIENCE_S if job.video.origin.file else NETWORK_PATIENCE_S)
        strategy = one_decoder(
            job.video, "it is read the plain way", job.context.cores, job.context.paced_among(job.state)
        )
        self._worker, self._ahead = worker, strategy.ahead
        try:
            try:
                self._read(strategy.threads, is_careful=False)
            except Doubt:
                self._read(1, is_careful=True)
        except UnreadableFrame as error:
            job.fail(str(error))
        except SourceError as error:
            job.context.meter.fail(job.state, str(error))
        threads.set_patience(DECODER_PATIENCE_S)
        self._ledger.is_done = True

    def _read(self, threads: int, *, is_careful: bool) -> None:
        """Frame threads lose frames around an error, and a card hides it. So damage is read again, carefully."""
        job = self._job
        if not self._opened and self._is_unwanted():
            return
        video, self._opened = self._opened or job.video.open_again(), None
        with contextlib.closing(video):
            planner = self._planner(video)
            on_cpu, worker = is_careful or not video.can_reopen, self._worker
            worker.decoder = worker.decoder if worker.decoder and worker.decoder.hides_damage else None
            decoding = PlainDecoding(planner, lambda template: worker.decoder_for(template, threads, on_cpu=on_cpu))
            for found in decoding:
                if self._is_unwanted():
                    return
                is_trouble, decoder = isinstance(found, Loss) or found.is_damaged, worker.decoder
                if is_trouble and not on_cpu and decoder and (decoder.threads > 1 or decoder.hides_damage):
                    raise Doubt("it is damaged")
                job.state.interval_s = planner.counter.interval_s
                if isinstance(found, Loss):
                    self._count_loss(found)
                else:
                    self._pass_on(found)
            if not planner.counter.is_over:
                missing, cause = check_end(video, planner.counter)
                job.drop(self._ledger, "corrupt", missing * decoding.is_ours)
                if cause:
                    job.fail(cause)

    def _planner(self, video: Demuxer) -> Planner:
        is_predictable = not why_plain(video)
        planner = Planner(video, self._job.selection, self._job.shard if is_predictable else None)
        if gop := next((gop for gop in planner.first_gops if gop.packets[0].info.key), None):
            video.note_keyframe(gop.packets[0].packet, gop.preamble)
        planner.first_gops = []
        if self._job.context.options.record and not video.can_reopen:  # It is read ahead, so only bytes limit its tape.
            self._job.state.tape = tape = Tape(math.inf)
            planner.gops = taped(tape, planner)
        if is_predictable:
            planner.go_to_sure_point(self._next_index)
        return planner

    def _is_unwanted(self) -> bool:
        self._job.context.supervisor.check()
        return self._ledger.is_cancelled or self._job.state.removed

    def _count_loss(self, loss: Loss) -> None:
        new = min(loss.frames, loss.first + loss.frames - self._next_index)
        if loss.is_asked_for and new >= 0:
            self._job.drop(self._ledger, "corrupt", new)
            self._job.fail(DAMAGED)

    def _pass_on(self, frame: PlainFrame) -> None:
        job, worker, state, decoded = self._job, self._worker, self._job.state, frame.decoded
        is_new = frame.index >= self._next_index and frame.choice is not Choice.OUTSIDE
        state.decoders[frame.decoder.name] += 1
        if is_new:
            self._next_index = frame.index + 1
            if frame.is_damaged:
                job.fail(DAMAGED)
        if is_new and frame.choice is Choice.WANTED and not self._is_shed():
            picture = frame.decoder.picture(decoded)
            job.context.meter.read(state)
            worker.emit(state, frame.index, frame.time_s, picture, decoded.started_s, decoded.work_s)
            return worker.flush(self._ahead)
        worker.emitter.skip(state, frame.index, decoded.started_s, decoded.work_s, None)
        if is_new:
            job.drop(self._ledger, "sampled" if frame.choice is Choice.SAMPLED else "degraded")

    def _is_shed(self) -> bool:
        """No packet can be skipped, so each step of ``degrade`` halves the frames that go on."""
        self._wanted += 1
        return self._wanted % 2**self._job.state.shed_level != 0
