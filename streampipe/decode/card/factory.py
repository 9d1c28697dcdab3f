"""Sharing decoding among a card's engines."""

import av

from streampipe.batch.queues import READ_AHEAD_BYTES
from streampipe.decode.card.decoder import NvDecoder
from streampipe.decode.card.engines import Card
from streampipe.decode.card.trials import Trials
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoder, DecoderFactory
from streampipe.options.pipeline import Options
from streampipe.runtime.clock import Clock
from streampipe.runtime.fallbacks import Fallbacks, cause_of

_FRAME_THREADS_THAT_WIN = 8  # against one engine, on a file that cannot be split
_MOST_REACH, _SHARE_OF_MEMORY = 3, 1 / 8


class CardDecoderFactory(DecoderFactory):
    """A worker for each engine. Two for each, or CPU decoders beside them, were measured to be no faster."""

    def __init__(self, options: Options, clock: Clock, cores: int, card: Card, fallbacks: Fallbacks) -> None:
        super().__init__(options, clock, cores)
        self._card, self._fallbacks, self._trials = card, fallbacks, Trials(clock)
        self.deblock = True  # The engines always do, and a frame must not depend on what decoded it.
        self.workers = card.engines
        affordable = card.memory_bytes * _SHARE_OF_MEMORY // (self.workers * READ_AHEAD_BYTES)
        self.reach = int(min(max(affordable, 1), _MOST_REACH))
        self._threads_without_card = -(-cores // self.workers)

    def expect(self, template: CodecTemplate) -> None:
        self._trials.stream_of(template)

    def make(self, template: CodecTemplate, threads: int, worker: int | None, *, strict: bool = False) -> Decoder:
        if self._suits_engine(threads, worker) and (decoder := self._on_card(template, strict)):
            return decoder
        return self.on_cpu(template, self._cpu_threads(threads, worker), strict=strict)

    def adapt(self, decoder: Decoder, template: CodecTemplate, threads: int, worker: int | None) -> bool:
        if not isinstance(decoder, NvDecoder):
            return super().adapt(decoder, template, self._cpu_threads(threads, worker), worker)
        if not self._suits_engine(threads, worker):
            return False
        if decoder.template is template:
            return True
        stream, last = self._trials.stream_of(template), decoder.template
        # A parameter set that came within the last stream would stand in for this one's of the same number.
        if stream.kind != self._trials.stream_of(last).kind or not last.sets_sent() <= template.sets_at_keyframe:
            return False
        decoder.serve(template, stream.orientation)
        return True

    def _suits_engine(self, threads: int, worker: int | None) -> bool:
        cores_win = self._options.decoder == "auto" and threads >= _FRAME_THREADS_THAT_WIN
        return worker is None or not cores_win

    def _cpu_threads(self, threads: int, worker: int | None) -> int:
        return threads if worker is None or threads > 1 else self._threads_without_card

    def _on_card(self, template: CodecTemplate, strict: bool) -> NvDecoder | None:
        stream = self._trials.stream_of(template)
        if not (why := self._trials.known_fault(stream)):
            try:
                decoder = NvDecoder(template, self._options.color_matrix, self._clock, self._card, strict=strict)
                decoder.serve(template, stream.orientation)
                if not (why := self._trials.fault_of(decoder, stream)):
                    return decoder
            except (av.error.FFmpegError, RuntimeError, ValueError) as error:  # as where the driver has no video part
                why = f"it could not be started ({cause_of(error)})"
        self._fallbacks.note("NVDEC", "CPU decoding", why)
        return None
