"""A camera's connections, one after another. Each has a thread that keeps its socket drained."""

import contextlib
import math
import threading
from functools import partial

from streampipe.decode.causes import WRONG_PASSWORD
from streampipe.decode.container import Demuxer
from streampipe.decode.network import Network
from streampipe.errors import SourceError
from streampipe.runtime.channel import Channel
from streampipe.runtime.state import SourceState
from streampipe.runtime.threads import DECODER_PATIENCE_S, NETWORK_PATIENCE_S
from streampipe.sources.camera.decoding import LiveDecoding
from streampipe.sources.camera.demuxed import DemuxedStream
from streampipe.sources.camera.feed import LiveFeed
from streampipe.sources.camera.intake import Intake, Received
from streampipe.sources.camera.opening import Opener
from streampipe.sources.camera.status import Ending, Status
from streampipe.sources.camera.stream import LiveStream
from streampipe.sources.camera.taping import CameraTape
from streampipe.sources.camera.watchdog import Watchdog
from streampipe.sources.context import SourceContext
from streampipe.sources.video import VideoSource

_RETRY_S = 0.1, 2.0  # the first and the longest
_PASSWORD_RETRY_S = 15.0  # Cameras lock an account that keeps failing.
_QUEUE_BYTES = 64 << 20
_GRACE = 0.75  # of a frame interval; see ``LatestQueue``


class Camera:
    """A connection is known by its watchdog. One that is given up may leave its thread behind in a call to FFmpeg."""

    def __init__(self, context: SourceContext, source: VideoSource, state: SourceState) -> None:
        self._context, self._source, self._state, self._clock = context, source, state, context.clock
        self._feed = LiveFeed(context, source.settings, state, grace=_GRACE)
        self._packets: Channel[Received | Ending] = context.supervisor.watch(Channel(_QUEUE_BYTES))
        self._opener = Opener(source, context.clock)
        self._status = Status(context.meter, state, source.label, reconnects=source.reconnects)
        self._lock = threading.Lock()  # guards the choice of the current connection
        self._current: Watchdog | None = None
        self._retry_s = math.inf
        self._down_since_s = context.clock.now()
        self._is_over = False

    def start(self, opened: tuple[Demuxer, Network] | None = None) -> None:
        """``opened`` is a video that is known to be live."""
        self._opener.is_known_live |= opened is not None
        self._context.supervisor.workers.start("decode", self._decode, DECODER_PATIENCE_S)
        self._connect(opened)
        self._context.registry.keep_ticking(self._tick)

    def _connect(self, opened: tuple[Demuxer, Network] | None = None) -> None:
        supervisor, stream = self._context.supervisor, None
        network = opened[1] if opened else supervisor.watch(self._source.new_network(self._context.options))
        if opened:
            stream = DemuxedStream(opened[0], self._source, network, self._clock)
        self._current = watchdog = Watchdog(network, self._context.options.connect_timeout, self._clock.now())
        supervisor.workers.start("camera", partial(self._run, watchdog, stream), NETWORK_PATIENCE_S)

    def _tick(self) -> bool:
        watchdog, now_s = self._current, self._clock.now()
        if self._state.removed:
            self._end(watchdog, "removed", is_over=True)
        elif watchdog is None and now_s >= self._retry_s:
            self._retry_s = math.inf
            self._connect()
        elif watchdog and self._source.reconnects:
            trouble = watchdog.tick(now_s, is_known_live=self._opener.is_known_live)
            with self._lock:
                if watchdog is self._current:
                    self._status.follow(watchdog, trouble)
            if trouble and trouble.is_final:
                self._end(watchdog, trouble.cause)
        return not self._is_over

    def _end(self, watchdog: Watchdog | None, cause: str, *, is_over: bool = False, is_error: bool = False) -> None:
        """The first call for a connection counts. The decoding thread reports it, after that connection's frames."""
        with self._lock:
            if watchdog is not self._current or self._context.supervisor.stopping:
                return
            now_s = self._clock.now()
            self._down_since_s = now_s if self._state.connected else self._down_since_s
            wait_s = min(max((now_s - self._down_since_s) / 20, _RETRY_S[0]), _RETRY_S[1])
            self._is_over = is_over or not self._source.reconnects
            self._retry_s = (
                math.inf if self._is_over else now_s + (_PASSWORD_RETRY_S if WRONG_PASSWORD in cause else wait_s)
            )
            self._current, self._state.is_joining = None, False
            self._packets.put_anyway(Ending(watchdog, cause, self._is_over, is_error), 0)
            if self._is_over:
                self._packets.close()
        if watchdog:
            watchdog.network.abort()

    # A connection's own thread.

    def _run(self, watchdog: Watchdog, stream: LiveStream | None) -> None:
        try:
            if stream := stream or self._open(watchdog):
                with contextlib.closing(stream):
                    self._source.explained(partial(self._read, watchdog, stream))
                self._end(watchdog, stream.read_error or "the stream ended", is_over=stream.is_over)
        except SourceError as error:
            self._end(watchdog, str(error).removeprefix(f"{self._source.label}: "), is_error=True)

    def _open(self, watchdog: Watchdog) -> LiveStream | None:
        """None if it turns out to be a file, which a playlist then takes over."""
        source, state = self._source, self._state
        opened = self._opener.open(watchdog.network)
        if isinstance(opened, LiveStream):
            return opened
        with self._lock:
            if watchdog is not self._current:
                return None
            self._current, self._is_over = None, True
        state.live, state.timed, state.is_joining = False, self._context.options.realtime, False
        state.unreached, state.ever_connected = None, True
        self._context.registry.enqueue(state, partial(source.read_opened, opened), apart=True)
        self._packets.close()
        return None

    def _read(self, watchdog: Watchdog, stream: LiveStream) -> None:
        if self._context.options.record and not self._state.tape:
            self._state.tape = CameraTape(self._context.options.pre_roll)
        intake = Intake(stream, watchdog, self._context.meter, self._state, self._packets.offer)
        if isinstance(self._source.location, str):
            self._state.reader = stream.reader
        for arrival in stream.arrivals():
            with self._lock:
                watchdog.network.check()
                if watchdog is not self._current:
                    return
                intake.take(arrival)

    # The decoding thread.

    def _decode(self) -> None:
        decoding: LiveDecoding | None = None
        for entry in self._packets:
            if isinstance(entry, Ending):
                if decoding:
                    decoding.finish()
                decoding = None
                self._status.ended(entry)
                continue
            watchdog = entry.intake.watchdog
            decoding = decoding or LiveDecoding(
                self._context, self._feed, entry.intake, partial(self._status.up, watchdog)
            )
            decoding.take(entry)
            if decoding.failure:
                self._end(watchdog, decoding.failure, is_error=True)
        self._feed.close()
        if self._state.tape:
            self._state.tape.has_ended = True
            if self._state.removed and not self._state.delivered:  # No clip can be asked for.
                self._state.tape.close()
