"""An annotated H.264 video for each source."""

import contextlib
from pathlib import Path
from typing import Any

import av

from streampipe.frame import Frame
from streampipe.runtime.state import SourceState
from streampipe.runtime.text import file_stem
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.encoding import Canvas, rate_of
from streampipe.saving.muxing import FRAGMENT_FLAGS, FRAGMENTED, TICK, Muxed
from streampipe.saving.rolling import Hour, later_name
from streampipe.saving.sink import Sink, SinkContext
from streampipe.storage.growing import GrowingFile

ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "g": "60", "bf": "0"}
_LONGEST_STEP_BACK_S = 2.0  # An application's threads may save a little out of order.
_LONGEST_GAP_S = 6 * 3600  # MP4 holds a frame's duration in 31 bits of ticks.


class _Mp4Writer:
    def __init__(self, file: GrowingFile, first: Frame, state: SourceState) -> None:
        self.file, self.state, self.last_s = file, state, first.time_s
        self._canvas, self._hour, self._muxed = Canvas(first), Hour(), Muxed()
        self._hour.is_over_at(first)
        self._first_s, self._last_tick, self._interval_s = first.time_s, -1, state.interval_s
        self._frames = self._trailer_bytes = 0
        self._is_resumed = False
        self._stream: Any = None
        self._container: Any = None
        self._start_encoder(FRAGMENTED)

    def has_room_for(self, frame: Frame) -> bool:
        return not (self._hour.is_over_at(frame) or frame.time_s - self.last_s > _LONGEST_GAP_S or self.file.is_full)

    def resume(self) -> bool:
        """Add fragments to the finished file, unless it has gone.

        The same settings give the same header, so the new one is left out.
        """
        if self._stream is not None:
            return True
        if not self.file.reopen(self._trailer_bytes):
            return False
        self._trailer_bytes, self._is_resumed = 0, True
        going_on = {"avoid_negative_ts": "disabled", "fragment_index": str(self._frames + 1)}
        self._start_encoder(FRAGMENTED | going_on | {"movflags": f"{FRAGMENT_FLAGS}+frag_discont+skip_trailer"})
        self._container.start_encoding()
        self._muxed.clear()
        return True

    def _start_encoder(self, muxer_options: dict[str, str]) -> None:
        self._container = av.open(self._muxed, "w", format="mp4", options=muxer_options)
        rate = rate_of(self._interval_s)
        self._stream = self._container.add_stream("libx264", rate, ENCODER_OPTIONS, time_base=TICK)
        self._canvas.set_up(self._stream.codec_context)
        self._stream.codec_context.thread_type = "FRAME"

    def add(self, annotated: AnnotatedFrame) -> None:
        self._frames, self.last_s = self._frames + 1, annotated.frame.time_s
        self._last_tick = max(round((self.last_s - self._first_s) / TICK), self._last_tick + 1)
        self._encode(self._canvas.drawn(annotated, self._last_tick))

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(self._interval_s / packet.time_base)  # It counts for the last frame alone.
            self._container.mux(packet)
        if frame is None:
            self._container.close()
        data = self._muxed.take()
        if frame is None and not self._is_resumed:  # The trailer indexes the fragments, and ends with its own size.
            self._trailer_bytes = int.from_bytes(data[-4:])
        self.file.append(data)

    def finish(self) -> None:
        if self._container is not None:
            try:
                self._encode(None)
            finally:
                self._container = self._stream = None
                self.file.close()


class VideoSink(Sink):
    """``NAME.mp4`` for one source, ``NAME-SOURCE.mp4`` for several. Later files have their time added to that."""

    def __init__(self, path: Path, context: SinkContext) -> None:
        self._path, self._context = path, context
        self._paths: dict[str, Path] = {}
        self._writers: dict[str, _Mp4Writer] = {}
        self._open: dict[str, _Mp4Writer] = {}  # those with an encoder, which holds a lot of memory
        self._has_written: set[str] = set()  # since the last ``tidy``

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        for annotated in annotated_frames:
            frame = annotated.frame
            writer = self._writers.get(frame.source)
            if not (writer and writer.has_room_for(frame) and self._is_same_source(writer, frame) and writer.resume()):
                writer = self._begin(frame)
            self._open[frame.source] = writer
            self._has_written.add(frame.source)
            writer.add(annotated)

    def _is_same_source(self, writer: _Mp4Writer, frame: Frame) -> bool:
        """One that is added again under its name begins its time anew."""
        is_far_back = frame.timestamp is not None and frame.time_s < writer.last_s - _LONGEST_STEP_BACK_S
        return frame.time_s > writer.last_s or (
            writer.state is self._context.states()[frame.source] and not is_far_back
        )

    def _begin(self, first: Frame) -> _Mp4Writer:
        states, source = self._context.states(), first.source
        for name, writer in list(self._open.items()):  # Files at full speed come one after another.
            if name == source or writer.state.is_finished or not (states[source].timed or writer.state.timed):
                self._open.pop(name).finish()
        if source in self._paths:
            path = later_name(self._paths[source], first)
        else:
            path = self._path if len(states) == 1 else self._path.with_stem(f"{self._path.stem}-{file_stem(source)}")
            self._paths[source] = path
        self._writers[source] = _Mp4Writer(GrowingFile(path, self._context.quota), first, states[source])
        self.files += 1
        return self._writers[source]

    def tidy(self) -> None:
        for name, writer in list(self._open.items()):
            is_down = writer.state.ever_connected and writer.state.live and not writer.state.connected
            if name not in self._has_written and (writer.state.is_finished or is_down):
                self._open.pop(name).finish()
        self._has_written.clear()

    def finish(self) -> None:
        with contextlib.ExitStack() as finishing:
            while self._open:
                finishing.callback(self._open.popitem()[1].finish)
