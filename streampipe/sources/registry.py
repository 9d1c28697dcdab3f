"""Gives each source its player, also while the pipeline runs."""

import threading

from streampipe.decode.container import Demuxer
from streampipe.errors import SourceError, bad_choice
from streampipe.runtime.state import SourceState
from streampipe.sources import pipes
from streampipe.sources.camera.connection import Camera
from streampipe.sources.camera.feed import LiveFeed, connect_push
from streampipe.sources.context import SourceContext
from streampipe.sources.file.playlist import Playlist
from streampipe.sources.resolve import ResolvedSource


class SourceRegistry:
    def __init__(self, context: SourceContext) -> None:
        self.playing: dict[str, tuple[ResolvedSource, SourceState]] = {}
        self._context = context
        self._lock = threading.RLock()
        self._unstarted: list[tuple[ResolvedSource, SourceState]] | None = []
        self._files: Playlist | None = None
        self._cameras: dict[SourceState, Camera] = {}
        self._feeds: dict[SourceState, LiveFeed] = {}

    def add(self, entries: list[ResolvedSource]) -> None:
        added = []
        with self._lock:
            for entry in entries:
                paced = self._context.options.realtime or bool(entry.source.loop)
                state = SourceState(entry.name, entry.source.priority, timed=paced, roi=entry.source.roi)
                self.playing[entry.name] = entry, state
                with self._context.meter.lock:
                    self._context.meter.states.append(state)
                if entry.kind == "push":  # so that the application may push before the first batch is asked for
                    self._feeds[state] = connect_push(self._context, entry, state)
                else:
                    added.append((entry, state))
            if self._unstarted is None:
                self._start(added)
            else:
                self._unstarted += added

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in self.playing:
                raise bad_choice("source", name, self.playing)
            _, state = self.playing.pop(name)
            state.removed = True
            self._cameras.pop(state, None)
            if feed := self._feeds.pop(state, None):
                feed.queue.close()
            self._context.meter.activate(state, False)

    def start(self) -> None:
        with self._lock:
            waiting, self._unstarted = self._unstarted or [], None
            self._start(waiting)
            if self._cameras and self._context.options.connect_timeout:
                self._context.supervisor.start("watchdog", self._watch_first_connection)

    def unreached(self) -> list[str]:
        """Why no source has given anything, if so and cameras are still trying."""
        with self._lock:
            cameras = list(self._cameras.values())
        if any(state.read for state in self._context.meter.states) or any(camera.ever_connected for camera in cameras):
            return []
        return [camera.cause for camera in cameras if camera.reconnects]

    def _start(self, added: list[tuple[ResolvedSource, SourceState]]) -> None:
        fresh: list[Playlist] = []
        for entry, state in added:
            if entry.kind in ("camera", "stream") or (
                entry.kind == "video" and (entry.source.loop or entry.source.live)
            ):
                self._start_camera(entry, state)
            elif state.timed:
                self._context.meter.activate(state)
                fresh.append(Playlist(self._context, self._divert, paced=True))
                fresh[-1].append(entry, state)
            elif not (self._files and self._files.append(entry, state)):
                self._files = Playlist(self._context, self._divert, paced=False)
                self._files.append(entry, state)
                fresh.append(self._files)
        for playlist in fresh:
            playlist.start()

    def _start_camera(self, entry: ResolvedSource, state: SourceState, opened: Demuxer | None = None) -> None:
        with self._lock:
            camera = self._cameras[state] = Camera(self._context, entry, state, self._play_as_file)
            self._feeds[state] = camera.decoding.feed
        camera.start(opened)

    def _divert(self, entry: ResolvedSource, state: SourceState, video: Demuxer) -> bool:
        """A web address that is named like a file may be a camera."""
        if not isinstance(entry.location, str) or not pipes.is_live(
            video, entry.source.live, self._context.meter.clock
        ):
            return False
        self._start_camera(entry, state, video)
        return True

    def _play_as_file(self, entry: ResolvedSource, state: SourceState, video: Demuxer) -> None:
        state.live, state.timed = False, self._context.options.realtime
        playlist = Playlist(self._context, self._divert, paced=state.timed)
        playlist.append(entry, state, video)
        playlist.start()

    def _watch_first_connection(self) -> None:
        if not self._context.supervisor.stopping.wait(self._context.options.connect_timeout) and (
            causes := self.unreached()
        ):
            raise SourceError("; ".join(causes))
