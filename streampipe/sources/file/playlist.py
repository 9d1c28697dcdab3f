"""Plays files one after another into one inlet: a reader thread, and the decoding threads that it feeds."""

import dataclasses
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from streampipe.batch.queues import Lane, Ordered
from streampipe.cli import process
from streampipe.decode.container import Video, open_video
from streampipe.decode.images import ImageTask
from streampipe.errors import SourceError
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import Track
from streampipe.sources.context import Rig
from streampipe.sources.file.reader import Recording
from streampipe.sources.file.workers import Submit, Task, Worker
from streampipe.sources.packs import play_pack
from streampipe.sources.resolve import Entry

_IMAGES_PER_S = 30.0  # Images have no times of their own.
_IMAGES_PER_TASK = 4

# Takes over an open video that turned out to be a camera, and says whether it did.
Divert = Callable[[Entry, Track, Video], bool]


class Playlist:
    def __init__(self, rig: Rig, divert: Divert, *, paced: bool) -> None:
        self._rig, self._divert = rig, divert
        self._inlet = rig.supervisor.watch(rig.assembler.add(partial(Ordered, paced=paced)))
        self._most_workers = 1 if paced else rig.decoders.workers
        self._workers = 0
        self._tasks: Channel[tuple[Task, Lane, Track]] = rig.supervisor.watch(Channel(2 * self._most_workers))
        self._waiting: deque[tuple[Entry, Track, Video | None]] = deque()
        self._unfinished: dict[Track, int] = {}  # its tasks, and one more while it is being read
        self._lock = threading.Lock()
        self._over = False

    def append(self, entry: Entry, track: Track, opened: Video | None = None) -> bool:
        """False if this playlist has ended."""
        with self._lock:
            self._waiting.append((entry, track, opened))
            return not self._over

    def start(self) -> None:
        remote = any(opened or not isinstance(entry.location, Path) for entry, _, opened in self._waiting)
        self._rig.supervisor.start("read", self._read, blocks_on_network=remote)

    def _read(self) -> None:
        while True:
            with self._lock:
                self._over = not self._waiting
                if self._over:
                    break
                entry, track, opened = self._waiting.popleft()
                self._unfinished[track] = 1
            self._rig.meter.activate(track)
            try:
                if not track.removed:
                    self._play(entry, track, opened, partial(self._submit, track))
            except SourceError as error:
                self._rig.meter.fail(track, str(error))
            self._count_off(track)
        self._tasks.close()
        self._inlet.close()

    def _play(self, entry: Entry, track: Track, opened: Video | None, submit: Submit) -> None:
        entry.check_found()
        if self._rig.cache and self._rig.cache.play(self._rig, entry, track, submit):
            return
        if entry.kind == "images":
            self._play_images(entry, track, submit)
        elif entry.kind == "pack":
            play_pack(self._rig, entry, track, submit)
        else:
            video = opened or open_video(entry)
            if video.is_still and isinstance(entry.location, Path):  # an image without its usual suffix
                video.close()
                return self._play_images(dataclasses.replace(entry, images=(entry.location,)), track, submit)
            if opened or not self._divert(entry, track, video):
                try:
                    Recording(self._rig, entry, track, submit, alone=not self._waiting).play(video)
                finally:
                    video.close()

    def _play_images(self, entry: Entry, track: Track, submit: Submit) -> None:
        process.keep_freed_memory()
        options, rate = self._rig.options, entry.source.fps or _IMAGES_PER_S
        numbers = [i for i in range(len(entry.images)) if options.start <= i / rate < (options.end or math.inf)]
        numbers = entry.part.pick(numbers) if entry.part else numbers
        track.interval_s, track.expected = 1 / rate, 0 if entry.source.loop else len(numbers)
        bunch = 1 if track.timed else min(max(len(numbers) // (4 * self._most_workers), 1), _IMAGES_PER_TASK)
        for lap in itertools.count() if entry.source.loop and numbers else [0]:
            for first in range(0, len(numbers), bunch):
                if track.removed or track.dropped["corrupt"] > len(numbers) > track.decoders.total() == 0:
                    return
                images = [
                    (lap * len(numbers) + number, entry.images[number]) for number in numbers[first : first + bunch]
                ]
                self._rig.meter.read(track, len(images))
                submit(ImageTask(track, images, 1 / rate))

    def _submit(self, track: Track, task: Task) -> None:
        if self._workers < self._most_workers:
            self._rig.supervisor.start("decode", partial(self._work, None if self._inlet.paced else self._workers))
            self._workers += 1
        with self._lock:
            self._unfinished[track] += 1
        self._tasks.put((task, self._inlet.new_lane(), track))

    def _work(self, number: int | None) -> None:
        worker = Worker(self._rig, self._inlet, self._inlet.new_allowance(), number)
        for task, lane, track in self._tasks:
            task.run(worker, lane)
            self._count_off(track)
            self._inlet.close_lane(lane)
            del task

    def _count_off(self, track: Track) -> None:
        with self._lock:
            self._unfinished[track] -= 1
            if self._unfinished[track]:
                return
            del self._unfinished[track]
        if not track.live:
            self._rig.meter.activate(track, False)
        if self._rig.cache:
            self._rig.cache.finish(track)
