"""Plays files one after another into one inlet: a reader thread, and the decoding threads that it feeds."""

import dataclasses
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from streampipe.batch.queues import FileQueue, TaskFrames
from streampipe.cli import process
from streampipe.decode.container import Demuxer, open_video
from streampipe.decode.images import ImageTask
from streampipe.errors import SourceError
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import SourceState
from streampipe.sources.context import SourceContext
from streampipe.sources.file.reader import FileReader
from streampipe.sources.file.workers import DecodeWorker, Submit, Task
from streampipe.sources.packs import play_pack
from streampipe.sources.resolve import ResolvedSource

_IMAGES_PER_S = 30.0  # Images have no times of their own.
_IMAGES_PER_TASK = 4

# Takes over an open video that turned out to be a camera, and says whether it did.
Divert = Callable[[ResolvedSource, SourceState, Demuxer], bool]


class Playlist:
    def __init__(self, context: SourceContext, divert: Divert, *, paced: bool) -> None:
        self._context, self._divert = context, divert
        self._queue = context.supervisor.watch(context.batcher.add(partial(FileQueue, paced=paced)))
        self._most_workers = 1 if paced else context.decoders.workers
        self._workers = 0
        self._tasks: Channel[tuple[Task, TaskFrames, SourceState]] = context.supervisor.watch(
            Channel(2 * self._most_workers)
        )
        self._waiting: deque[tuple[ResolvedSource, SourceState, Demuxer | None]] = deque()
        self._unfinished: dict[SourceState, int] = {}  # its tasks, and one more while it is being read
        self._lock = threading.Lock()
        self._over = False

    def append(self, entry: ResolvedSource, state: SourceState, opened: Demuxer | None = None) -> bool:
        """False if this playlist has ended."""
        with self._lock:
            self._waiting.append((entry, state, opened))
            return not self._over

    def start(self) -> None:
        remote = any(opened or not isinstance(entry.location, Path) for entry, _, opened in self._waiting)
        self._context.supervisor.start("read", self._read, blocks_on_network=remote)

    def _read(self) -> None:
        while True:
            with self._lock:
                self._over = not self._waiting
                if self._over:
                    break
                entry, state, opened = self._waiting.popleft()
                self._unfinished[state] = 1
            self._context.meter.activate(state)
            try:
                if not state.removed:
                    self._play(entry, state, opened, partial(self._submit, state))
            except SourceError as error:
                self._context.meter.fail(state, str(error))
            self._count_off(state)
        self._tasks.close()
        self._queue.close()

    def _play(self, entry: ResolvedSource, state: SourceState, opened: Demuxer | None, submit: Submit) -> None:
        entry.check_found()
        if self._context.cache and self._context.cache.play(self._context, entry, state, submit):
            return
        if entry.kind == "images":
            self._play_images(entry, state, submit)
        elif entry.kind == "pack":
            play_pack(self._context, entry, state, submit)
        else:
            video = opened or open_video(entry)
            if video.is_still and isinstance(entry.location, Path):  # an image without its usual suffix
                video.close()
                return self._play_images(dataclasses.replace(entry, images=(entry.location,)), state, submit)
            if opened or not self._divert(entry, state, video):
                try:
                    FileReader(self._context, entry, state, submit, alone=not self._waiting).play(video)
                finally:
                    video.close()

    def _play_images(self, entry: ResolvedSource, state: SourceState, submit: Submit) -> None:
        process.keep_freed_memory()
        options, rate = self._context.options, entry.source.fps or _IMAGES_PER_S
        numbers = [i for i in range(len(entry.images)) if options.start <= i / rate < (options.end or math.inf)]
        numbers = entry.part.pick(numbers) if entry.part else numbers
        state.interval_s, state.expected = 1 / rate, 0 if entry.source.loop else len(numbers)
        chunk = 1 if state.timed else min(max(len(numbers) // (4 * self._most_workers), 1), _IMAGES_PER_TASK)
        for lap in itertools.count() if entry.source.loop and numbers else [0]:
            for first in range(0, len(numbers), chunk):
                if state.removed or state.dropped["corrupt"] > len(numbers) > state.decoders.total() == 0:
                    return
                images = [
                    (lap * len(numbers) + number, entry.images[number]) for number in numbers[first : first + chunk]
                ]
                self._context.meter.read(state, len(images))
                submit(ImageTask(state, images, 1 / rate))

    def _submit(self, state: SourceState, task: Task) -> None:
        if self._workers < self._most_workers:
            self._context.supervisor.start("decode", partial(self._work, None if self._queue.paced else self._workers))
            self._workers += 1
        with self._lock:
            self._unfinished[state] += 1
        self._tasks.put((task, self._queue.begin_task(), state))

    def _work(self, number: int | None) -> None:
        worker = DecodeWorker(self._context, self._queue, self._queue.new_read_ahead(), number)
        for task, task_frames, state in self._tasks:
            task.run(worker, task_frames)
            self._count_off(state)
            self._queue.end_task(task_frames)
            del task

    def _count_off(self, state: SourceState) -> None:
        with self._lock:
            self._unfinished[state] -= 1
            if self._unfinished[state]:
                return
            del self._unfinished[state]
        if not state.live:
            self._context.meter.activate(state, False)
        if self._context.cache:
            self._context.cache.finish(state)
