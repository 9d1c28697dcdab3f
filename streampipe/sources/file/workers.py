"""The decoding threads that files share, and the tasks that a reader hands them."""

import threading
from functools import partial
from typing import TYPE_CHECKING, Protocol

from streampipe.batch.queues import READ_AHEAD_BYTES, FileQueue, TaskFrames
from streampipe.picture import Picture
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import Item, SourceState
from streampipe.runtime.threads import DECODER_PATIENCE_S
from streampipe.sources.context import SourceContext

if TYPE_CHECKING:
    from streampipe.decode.container import CodecTemplate
    from streampipe.decode.decoder import Decoder

# Past this, a batch's frames keep their compressed data in place of their full-size pictures.
_PICTURE_BYTES_PER_BATCH = 256 << 20
_LEAST_AHEAD_BYTES = 24 << 20


class Task(Protocol):
    def run(self, worker: "DecodeWorker") -> None:
        """Emit frames in order, and flush."""


class DecodeWorker:
    """One decoding thread."""

    def __init__(self, context: SourceContext, queue: FileQueue, number: int | None) -> None:
        self.context, self.queue, self.number = context, queue, number
        self.decoder: Decoder | None = None  # kept from task to task, with its frame memory
        self.task_frames = TaskFrames()  # where the current task's frames go
        self.emitter = context.new_emitter(self._put)
        self._read_ahead = queue.new_read_ahead()
        self._most_frames = 1

    def decoder_for(self, template: "CodecTemplate", threads: int, *, on_cpu: bool = False) -> "Decoder":
        decoders, decoder = self.context.decoders, self.decoder
        if on_cpu or not (decoder and decoder.fresh and decoders.adapt(decoder, template, threads, self.number)):
            decoder = self.decoder = None  # Its memory can then serve the next one.
            decoder = decoders.on_cpu(template, threads) if on_cpu else decoders.make(template, threads, self.number)
        self.decoder = decoder
        return decoder

    def is_too_large_to_keep(self, plane_bytes: int) -> bool:
        options = self.context.options
        return plane_bytes * options.batch_size * (options.clip or 1) > _PICTURE_BYTES_PER_BATCH

    def emit(
        self, state: SourceState, index: int, time_s: float, picture: Picture, started_s: float, work_s: float
    ) -> None:
        self.emitter.emit(state, index, time_s, picture, started_s, work_s, due_s=self.queue.due_s(time_s))

    def flush(self, ahead: int) -> None:
        """Queue what was emitted, and block while this thread is ``ahead`` frames ahead of the caller."""
        self._most_frames = ahead
        self.emitter.flush()

    def _put(self, items: list[Item]) -> None:
        reach = 1 if self.number is None else self.context.decoders.reach
        most_bytes = READ_AHEAD_BYTES * reach
        if early := items[-1].early:  # Tensors get the memory that their planes would have had.
            most_bytes = min(most_bytes, max(self._most_frames * early.format.nbytes, _LEAST_AHEAD_BYTES))
        self.queue.put(self.task_frames, items, self._read_ahead, self._most_frames * reach, most_bytes)


class DecodePool:
    """Decoding threads, started as tasks come, and the queue that puts their frames back in task order."""

    def __init__(self, context: SourceContext, *, paced: bool) -> None:
        watch = context.supervisor.watch
        self.queue = watch(context.batcher.add(partial(FileQueue, paced=paced)))
        self._context = context
        self._workers, self._most_workers = 0, 1 if paced else context.decoders.workers
        self._tasks: Channel[tuple[Task, TaskFrames, SourceState]] = watch(Channel(2 * self._most_workers))
        self._unfinished: dict[SourceState, int] = {}  # its tasks, and one more while it is being read
        self._lock = threading.Lock()

    def begin(self, state: SourceState) -> None:
        with self._lock:
            self._unfinished[state] = self._unfinished.get(state, 0) + 1

    def submit(self, state: SourceState, task: Task) -> None:
        if self._workers < self._most_workers:
            work = partial(self._work, None if self.queue.paced else self._workers)
            self._context.supervisor.workers.start("decode", work, DECODER_PATIENCE_S)
            self._workers += 1
        self.begin(state)
        self._tasks.put((task, self.queue.begin_task(), state))

    def end(self, state: SourceState) -> None:
        with self._lock:
            self._unfinished[state] -= 1
            if self._unfinished[state]:
                return
            del self._unfinished[state]
        if not state.live:  # It may have turned out to be a camera.
            self._context.end(state)
        if self._context.cache:
            self._context.cache.finish(state)

    def close(self) -> None:
        self._tasks.close()
        self.queue.close()

    def _work(self, number: int | None) -> None:
        worker = DecodeWorker(self._context, self.queue, number)
        try:
            for task, worker.task_frames, state in self._tasks:
                task.run(worker)
                self.end(state)
                self.queue.end_task(worker.task_frames)
                del task
        finally:
            worker.decoder = None  # Left to the garbage collector, its threads would hang a forked child.
