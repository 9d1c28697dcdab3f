"""Annotated video, sent live to an RTSP or RTMP server."""

import math
from typing import Any

import av

from streampipe.decode.causes import WRONG_PASSWORD
from streampipe.options import urls
from streampipe.options.outputs import StreamAddress
from streampipe.runtime.state import SourceState
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.encoding import Canvas, rate_of
from streampipe.saving.muxing import TICK
from streampipe.saving.relay import Relay
from streampipe.saving.sink import Sink, SinkContext

_ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "crf": "26"}
_KEYFRAME_GAP_S = 1.0  # A new viewer waits for one.
_RETRY_S, _PASSWORD_RETRY_S = 1.0, 15.0
_CLOSING_PATIENCE_S = 0.5


class _Stream:
    """One source's. Each connection has a new encoder, so it begins with a keyframe at time 0."""

    def __init__(self, url: str, state: SourceState) -> None:
        self.url, self.state = url, state
        self.retry_s = -math.inf
        self.trouble: str | None = "not tried"
        self.encoder: Any = None

    def encoded(self, annotated: AnnotatedFrame) -> list[Any]:
        frame, interval_s = annotated.frame, self.state.interval_s
        if self.encoder is None:
            self._canvas, self._sent_s, self._time_s, self._key_s = Canvas(frame), 0.0, frame.time_s, 0.0
            self.encoder = av.CodecContext.create("libx264", "w")
            self.encoder.framerate, self.encoder.options = rate_of(interval_s), dict(_ENCODER_OPTIONS)
            self._canvas.set_up(self.encoder)
        else:  # Time goes back when a source is added again.
            step_s, self._time_s = frame.time_s - self._time_s, frame.time_s
            self._sent_s += max(step_s, 0.001) if step_s > 0 else interval_s
        picture = self._canvas.drawn(annotated, round(self._sent_s / TICK))
        if self._sent_s - self._key_s >= _KEYFRAME_GAP_S:
            picture.pict_type, self._key_s = av.video.frame.PictureType.I, self._sent_s
        return list(self.encoder.encode(picture))


class PublishSink(Sink):
    """With several sources, each one's name is added to the stream's: ``live-door``."""

    is_live = True

    def __init__(self, address: StreamAddress, context: SinkContext) -> None:
        self._address, self._context, self._clock = address, context, context.meter.clock
        self._streams: dict[str, _Stream] = {}
        self._relay: Relay | None = None
        self._is_closing = False

    @property
    def is_cut_off(self) -> bool:
        return any(stream.trouble for stream in list(self._streams.values()))

    def start(self) -> None:
        self._relay = Relay()

    def write(self, annotated_frames: list[AnnotatedFrame]) -> int:
        return sum(not self._publish(annotated) for annotated in annotated_frames)

    def _publish(self, annotated: AnnotatedFrame) -> bool:
        stream = self._stream_of(annotated.frame.source)
        if self._clock.now() < stream.retry_s or self._relay is None:
            return False
        if not self._relay.is_alive:
            if self._is_closing:
                return False
            self.start()
        trouble = None
        for packet in stream.encoded(annotated):
            trouble = trouble or self._relay.send(stream.url, packet)
        if trouble:
            for each in [stream] if self._relay.is_alive else self._streams.values():
                wait_s = _PASSWORD_RETRY_S if trouble == WRONG_PASSWORD else _RETRY_S
                each.encoder, each.retry_s = None, self._clock.now() + wait_s
        if trouble != stream.trouble:
            self._announce(stream, trouble)
        return not trouble

    def _stream_of(self, source: str) -> _Stream:
        if source not in self._streams:
            states = self._context.states()
            address = self._address if len(states) == 1 else self._address.for_source(source)
            self._streams[source] = _Stream(urls.escaped(address.url), states[source])
        elif self._streams[source].state.removed:
            self._streams[source].state = self._context.states()[source]
        return self._streams[source]

    def _announce(self, stream: _Stream, trouble: str | None) -> None:
        stream.trouble, what = trouble, f"{stream.state.name} to {StreamAddress(stream.url)}"
        if trouble:
            self._context.meter.announce("unpublished", stream.state, f"cannot publish {what}: {trouble}; trying again")
        else:
            self._context.meter.announce("published", stream.state, f"publishing {what}")

    def tidy(self) -> None:
        for stream in self._streams.values():
            if stream.state.is_finished:
                self._hang_up(stream)

    def _hang_up(self, stream: _Stream) -> None:
        if stream.encoder and self._relay and self._relay.is_alive:
            self._relay.send(stream.url, None)
        stream.encoder = None

    def hurry(self) -> None:
        self._is_closing = True
        if relay := self._relay:
            relay.patience_s = _CLOSING_PATIENCE_S

    def finish(self) -> None:
        for stream in self._streams.values():
            self._hang_up(stream)
        if self._relay:
            self._relay.close()
        self._relay = None
