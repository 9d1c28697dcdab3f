"""An annotated H.264 video for each source."""

import contextlib
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from streampipe.errors import OutputError
from streampipe.picture import Color, Format, Picture
from streampipe.preprocess.color import from_rgb
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import place
from streampipe.runtime.text import file_stem
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.drawing import draw_result
from streampipe.saving.sink import Sink
from streampipe.saving.surfaces import YuvSurface
from streampipe.storage import files

ENCODER_OPTIONS = {"preset": "veryfast", "crf": "23", "g": "60", "bf": "0"}
# Each half second is written out whole and needs no index at the end, so a killed process leaves a file that plays.
_FRAGMENTED = "empty_moov+default_base_moof"
_MUXER_OPTIONS = {"movflags": _FRAGMENTED, "frag_duration": "500000", "flush_packets": "1"}
_TICK = Fraction(1, 90000)
_COLOR_TAGS = {"bt601": 6, "bt709": 1}  # ITU-T H.273


class _Muxed(list[bytes]):
    """Where FFmpeg writes. It must not meet a full disk itself: after one failed write, the next crashes it."""

    def write(self, data: bytes) -> int:
        self.append(bytes(data))
        return len(data)


class _Mp4Writer:
    """It keeps its first frame's size and colour. Frames that differ from those go through RGB."""

    def __init__(self, path: Path, first: AnnotatedFrame, interval_s: float) -> None:
        form, (height, width) = first.frame.picture.whole().format, first.frame.size
        plain = form.color.model == "yuv" and form.color.matrix in _COLOR_TAGS
        color = (
            Color("yuv", 255, form.color.matrix, form.color.full_range) if plain else Color("yuv", 255, "bt709", False)
        )
        self._format = Format(height + height % 2, width + width % 2, color, (1, 1, 1), (2, 2))
        self._from_rgb = from_rgb(color)
        self._first_s, self._last_tick, self._interval_s = first.frame.time_s, -1, interval_s
        self._file, self._muxed = files.create(path), _Muxed()
        self._frames = self._trailer_bytes = 0
        self._is_resumed = False
        self._start_encoder(_MUXER_OPTIONS)

    def _resume(self) -> None:
        """Add fragments to the finished file. The same settings give the same header, so the new one is left out."""
        self._file = files.reopen(Path(self._file.name), self._trailer_bytes)
        self._trailer_bytes, self._is_resumed = 0, True
        going_on = {"avoid_negative_ts": "disabled", "fragment_index": str(self._frames + 1)}
        self._start_encoder(_MUXER_OPTIONS | going_on | {"movflags": f"{_FRAGMENTED}+frag_discont+skip_trailer"})
        self._container.start_encoding()
        self._muxed.clear()

    def _start_encoder(self, muxer_options: dict[str, str]) -> None:
        color = self._format.color
        self._container: Any = av.open(self._muxed, "w", format="mp4", options=muxer_options)
        rate = Fraction(1 / self._interval_s).limit_denominator(1001)
        self._stream: Any = self._container.add_stream("libx264", rate, ENCODER_OPTIONS, time_base=_TICK)
        context = self._stream.codec_context
        context.height, context.width, context.pix_fmt, context.time_base = (
            self._format.height,
            self._format.width,
            "yuv420p",
            _TICK,
        )
        context.colorspace, context.color_range = _COLOR_TAGS[color.matrix], 1 + color.full_range
        context.thread_type = "FRAME"

    def add(self, annotated: AnnotatedFrame) -> None:
        if self._container is None:
            self._resume()
        self._frames += 1
        size = self._format.height, self._format.width
        is_first_size = all(0 <= even - side <= 1 for even, side in zip(size, annotated.frame.size, strict=True))
        view = place(annotated.frame.size, size, "stretch" if is_first_size else "letterbox")
        frame = self._converted(annotated.frame.picture.whole(), view)
        planes = [np.ndarray((p.height, p.width), np.uint8, p, strides=(p.line_size, 1)) for p in frame.planes]
        draw_result(YuvSurface(planes, self._from_rgb), annotated.result, view)
        self._last_tick = max(round((annotated.frame.time_s - self._first_s) / _TICK), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, _TICK
        self._encode(frame)

    def _converted(self, picture: Picture, view: Any) -> Any:
        form, color = self._format, self._format.color
        if picture.format._replace(smooth_chroma=False) != form or picture.memory() is None:
            matrix, levels = "ITU709" if color.matrix == "bt709" else "ITU601", "JPEG" if color.full_range else "MPEG"
            rgb = av.VideoFrame.from_numpy_buffer(render(picture, view), "rgb24")
            return rgb.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range=levels, threads=1)
        frame: Any = av.VideoFrame(form.width, form.height, "yuv420p")
        for target, plane in zip(frame.planes, picture.planes, strict=True):
            np.ndarray(plane.shape, np.uint8, target, strides=(target.line_size, 1, 1))[:] = plane
        return frame

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(self._interval_s / packet.time_base)  # It counts for the last frame alone.
            self._container.mux(packet)
        if frame is None:
            self._container.close()
        data, self._muxed[:] = b"".join(self._muxed), []
        if frame is None and not self._is_resumed:  # The trailer indexes the fragments, and ends with its own size.
            self._trailer_bytes = int.from_bytes(data[-4:])
        if data and not self._file.closed:
            try:
                files.append(self._file, data)
            except OutputError:
                self._file.close()  # What follows a hole would not play.
                raise

    def finish(self) -> None:
        if self._container is not None:
            try:
                self._encode(None)
            finally:
                self._container = self._stream = None
                self._file.close()


class VideoSink(Sink):
    """``NAME.mp4`` for one source, ``NAME-SOURCE.mp4`` for several."""

    def __init__(self, path: Path, states: Callable[[], dict[str, Any]]) -> None:
        self._path, self._states = path, states
        self._writers: dict[str, _Mp4Writer] = {}
        self._open: dict[str, _Mp4Writer] = {}  # those with an encoder

    def write(self, annotated_frames: list[AnnotatedFrame]) -> None:
        for annotated in annotated_frames:
            if (source := annotated.frame.source) not in self._writers:
                self._begin(source, annotated)
            self._open[source] = self._writers[source]
            self._writers[source].add(annotated)

    def _begin(self, source: str, first: AnnotatedFrame) -> None:
        states = self._states()
        # An open encoder holds a lot of memory. Files at full speed come one after another.
        for name in list(self._open):
            if states[name].is_finished or not (states[source].timed or states[name].timed):
                self._open.pop(name).finish()
        path = self._path if len(states) == 1 else self._path.with_stem(f"{self._path.stem}-{file_stem(source)}")
        self._writers[source] = _Mp4Writer(path, first, states[source].interval_s)
        self.files += 1

    def finish(self) -> None:
        with contextlib.ExitStack() as finishing:
            while self._open:
                finishing.callback(self._open.popitem()[1].finish)
