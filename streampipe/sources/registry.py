"""Gives each source its player, also while the pipeline runs."""

import threading

from streampipe.decode.container import Video
from streampipe.errors import SourceError, bad_choice
from streampipe.runtime.state import Track
from streampipe.sources import pipes
from streampipe.sources.camera.connection import Camera
from streampipe.sources.camera.feed import LiveOutlet, connect_push
from streampipe.sources.context import Rig
from streampipe.sources.file.playlist import Playlist
from streampipe.sources.resolve import Entry


class Switchboard:
    def __init__(self, rig: Rig) -> None:
        self.playing: dict[str, tuple[Entry, Track]] = {}
        self._rig = rig
        self._lock = threading.RLock()
        self._unstarted: list[tuple[Entry, Track]] | None = []
        self._files: Playlist | None = None
        self._cameras: dict[Track, Camera] = {}
        self._outlets: dict[Track, LiveOutlet] = {}

    def add(self, entries: list[Entry]) -> None:
        added = []
        with self._lock:
            for entry in entries:
                paced = self._rig.options.realtime or bool(entry.source.loop)
                track = Track(entry.name, entry.source.priority, timed=paced, roi=entry.source.roi)
                self.playing[entry.name] = entry, track
                with self._rig.meter.lock:
                    self._rig.meter.tracks.append(track)
                if entry.kind == "push":  # so that the application may push before the first batch is asked for
                    self._outlets[track] = connect_push(self._rig, entry, track)
                else:
                    added.append((entry, track))
            if self._unstarted is None:
                self._start(added)
            else:
                self._unstarted += added

    def remove(self, name: str) -> None:
        with self._lock:
            if name not in self.playing:
                raise bad_choice("source", name, self.playing)
            _, track = self.playing.pop(name)
            track.removed = True
            self._cameras.pop(track, None)
            if outlet := self._outlets.pop(track, None):
                outlet.inlet.close()
            self._rig.meter.activate(track, False)

    def start(self) -> None:
        with self._lock:
            waiting, self._unstarted = self._unstarted or [], None
            self._start(waiting)
            if self._cameras and self._rig.options.connect_timeout:
                self._rig.supervisor.start("watchdog", self._watch_first_connection)

    def unreached(self) -> list[str]:
        """Why no source has given anything, if so and cameras are still trying."""
        with self._lock:
            cameras = list(self._cameras.values())
        if any(track.read for track in self._rig.meter.tracks) or any(camera.ever_connected for camera in cameras):
            return []
        return [camera.cause for camera in cameras if camera.reconnects]

    def _start(self, added: list[tuple[Entry, Track]]) -> None:
        fresh: list[Playlist] = []
        for entry, track in added:
            if entry.kind in ("camera", "stream") or (
                entry.kind == "video" and (entry.source.loop or entry.source.live)
            ):
                self._start_camera(entry, track)
            elif track.timed:
                self._rig.meter.activate(track)
                fresh.append(Playlist(self._rig, self._divert, paced=True))
                fresh[-1].append(entry, track)
            elif not (self._files and self._files.append(entry, track)):
                self._files = Playlist(self._rig, self._divert, paced=False)
                self._files.append(entry, track)
                fresh.append(self._files)
        for playlist in fresh:
            playlist.start()

    def _start_camera(self, entry: Entry, track: Track, opened: Video | None = None) -> None:
        with self._lock:
            camera = self._cameras[track] = Camera(self._rig, entry, track, self._play_as_file)
            self._outlets[track] = camera.decoding.outlet
        camera.start(opened)

    def _divert(self, entry: Entry, track: Track, video: Video) -> bool:
        """A web address that is named like a file may be a camera."""
        if not isinstance(entry.location, str) or not pipes.is_live(video, entry.source.live, self._rig.meter.clock):
            return False
        self._start_camera(entry, track, video)
        return True

    def _play_as_file(self, entry: Entry, track: Track, video: Video) -> None:
        track.live, track.timed = False, self._rig.options.realtime
        playlist = Playlist(self._rig, self._divert, paced=track.timed)
        playlist.append(entry, track, video)
        playlist.start()

    def _watch_first_connection(self) -> None:
        if not self._rig.supervisor.stopping.wait(self._rig.options.connect_timeout) and (causes := self.unreached()):
            raise SourceError("; ".join(causes))
