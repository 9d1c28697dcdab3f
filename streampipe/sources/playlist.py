"""Plays files one after another into one inlet: a reader thread, and the decoding threads that it feeds."""

import itertools
import threading
from collections import deque
from collections.abc import Callable
from functools import partial

from streampipe.errors import SourceError
from streampipe.runtime.channel import Channel
from streampipe.runtime.inlets import Lane, Ordered
from streampipe.runtime.item import Track
from streampipe.sources.container import Video, open_video
from streampipe.sources.images import ImageTask
from streampipe.sources.packs import play_pack
from streampipe.sources.recordings import Recording
from streampipe.sources.rig import Rig
from streampipe.sources.spec import Entry
from streampipe.sources.tasks import Task, Worker

_IMAGES_PER_S = 30.0  # Images have no times of their own.

# Takes over an open video that turned out to be a camera, and says whether it did.
Divert = Callable[[Entry, Track, Video], bool]


class Playlist:
    def __init__(self, rig: Rig, divert: Divert, *, paced: bool) -> None:
        self._rig, self._divert = rig, divert
        self._inlet = rig.supervisor.watch(rig.assembler.add(partial(Ordered, paced=paced)))
        self._most_workers = 1 if paced else rig.cores + rig.decoders.extra_workers
        self._workers = 0
        self._tasks: Channel[tuple[Task, Lane]] = rig.supervisor.watch(Channel(self._most_workers))
        self._waiting: deque[tuple[Entry, Track, Video | None]] = deque()
        self._lock = threading.Lock()
        self._over = False

    def append(self, entry: Entry, track: Track, opened: Video | None = None) -> bool:
        """False if this playlist has ended."""
        with self._lock:
            self._waiting.append((entry, track, opened))
            return not self._over

    def start(self) -> None:
        remote = any(not hasattr(entry.location, "exists") or opened for entry, _, opened in self._waiting)
        self._rig.supervisor.start("read", self._read, blocks_on_network=remote)

    def _read(self) -> None:
        while True:
            with self._lock:
                self._over = not self._waiting
                if self._over:
                    break
                entry, track, opened = self._waiting.popleft()
            try:
                if not track.removed:
                    self._play(entry, track, opened)
            except SourceError as error:
                self._rig.meter.fail(track, str(error))
        self._tasks.close()
        self._inlet.close()

    def _play(self, entry: Entry, track: Track, opened: Video | None) -> None:
        if entry.kind == "missing":
            raise SourceError(f"{entry.label}: {entry.problem}")
        self._rig.meter.activate(track)
        if entry.kind == "images":
            self._play_images(entry, track)
        elif entry.kind == "pack":
            play_pack(self._rig, entry, track, self._submit)
        elif not self._play_video(entry, track, opened):
            return
        self._submit(_Finish(track))

    def _play_images(self, entry: Entry, track: Track) -> None:
        options, rate = self._rig.options, entry.source.fps or _IMAGES_PER_S
        track.interval_s = 1 / rate
        numbered = [
            (i, path)
            for i, path in enumerate(entry.images)
            if options.start <= i / rate < (options.end or float("inf"))
        ]
        track.expected = 0 if entry.source.loop else len(numbered)
        if entry.part:
            numbered = entry.part.pick(numbered)
        for lap in itertools.count() if entry.source.loop and numbered else [0]:
            for number, path in numbered:
                if track.removed or (lap and not track.decoders):
                    return
                index = lap * len(numbered) + number
                self._rig.meter.read(track)
                self._submit(ImageTask(track, path, index, index / rate))

    def _play_video(self, entry: Entry, track: Track, opened: Video | None) -> bool:
        """False if it turned out to be a camera."""
        progress = None
        while True:
            video = opened or open_video(entry)
            if not opened and self._divert(entry, track, video):
                return False
            read_before = track.read
            try:
                recording = Recording(self._rig, entry, track, self._submit, alone=not self._waiting and not entry.part)
                progress = recording.play(video, progress)
            finally:
                video.close()
            if opened or not entry.source.loop or track.removed or track.read == read_before:
                return True

    def _submit(self, task: Task) -> None:
        if self._workers < self._most_workers and not isinstance(task, _Finish) or not self._workers:
            number = None if self._inlet.paced else self._workers
            self._workers += 1
            self._rig.supervisor.start("decode", partial(self._work, number))
        self._tasks.put((task, self._inlet.new_lane()))

    def _work(self, number: int | None) -> None:
        worker = Worker(self._rig, self._inlet, self._inlet.new_allowance(), number)
        for task, lane in self._tasks:
            task.run(worker, lane)
            self._inlet.close_lane(lane)
            del task


class _Finish:
    def __init__(self, track: Track) -> None:
        self._track = track

    def run(self, worker: Worker, lane: Lane) -> None:
        worker.rig.meter.activate(self._track, False)
