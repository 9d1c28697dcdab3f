"""A helper process that sends H.264 packets to RTSP and RTMP servers.

FFmpeg's connections cannot be cancelled. In a process of its own, a server that hangs stops nothing else, and the
process can be killed. Addresses go to it through a pipe, so no password is on a command line.
"""

import contextlib
import io
import math
import pickle
import subprocess
import sys
import threading
import time
from typing import Any

import av

from streampipe.decode.causes import describe
from streampipe.decode.container import new_packet
from streampipe.runtime.helpers import start_helper
from streampipe.runtime.threads import THREAD_PREFIX
from streampipe.saving.muxing import TICK

_PATIENCE_S = 5.0
_ORPHAN_TIMEOUT_US = str(round(2e6 * _PATIENCE_S))  # ends a helper whose parent was killed
_OPTIONS = {
    "rtsp": {"rtsp_transport": "tcp", "timeout": _ORPHAN_TIMEOUT_US},
    "flv": {"rw_timeout": _ORPHAN_TIMEOUT_US, "flush_packets": "1", "flvflags": "no_duration_filesize"},
}


class Relay:
    """The parent's side. Only ``patience_s`` may be touched by a second thread."""

    def __init__(self) -> None:
        self.patience_s = _PATIENCE_S
        self._asked_s = math.inf
        self._process = start_helper(__name__, subprocess.PIPE)
        self._is_closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name=THREAD_PREFIX + "relay", daemon=True)
        self._watcher.start()

    @property
    def is_alive(self) -> bool:
        return not self._is_closed.is_set()

    def send(self, url: str, packet: Any | None) -> str | None:
        """Returns why it failed, if it did. The first packet connects, and must be a keyframe. None hangs up."""
        assert self._process.stdin and self._process.stdout
        self._asked_s = time.monotonic()
        try:
            pickle.dump((url, packet and (bytes(packet), packet.pts, packet.is_keyframe)), self._process.stdin)
            self._process.stdin.flush()
            cause: str | None = pickle.load(self._process.stdout)
        except (OSError, EOFError):
            is_late = time.monotonic() - self._asked_s >= self.patience_s
            self.close()
            return "timed out" if is_late else "the helper process ended"
        self._asked_s = math.inf
        return cause

    def close(self) -> None:
        self._is_closed.set()
        self._process.kill()
        with contextlib.suppress(OSError), self._process:
            self._watcher.join()

    def _watch(self) -> None:
        while not self._is_closed.wait(0.1):
            if time.monotonic() - self._asked_s > self.patience_s:
                return self._process.kill()


def _connect(url: str, keyframe: bytes) -> Any:
    kind = "rtsp" if url.startswith("rtsp") else "flv"
    output = av.open(url, "w", format=kind, options=_OPTIONS[kind])
    with av.open(io.BytesIO(keyframe), "r", format="h264") as sample:
        output.add_stream_from_template(sample.streams.video[0], opaque=True)
    return output


def _pass_on(outputs: dict[str, Any], url: str, data: bytes, tick: int, is_key: bool) -> None:
    if url not in outputs:
        outputs[url] = _connect(url, data)
    packet = new_packet(data)
    packet.stream, packet.time_base, packet.is_keyframe = outputs[url].streams[0], TICK, is_key
    packet.pts = packet.dts = tick
    outputs[url].mux(packet)


def _serve() -> None:
    outputs: dict[str, Any] = {}
    while True:
        (url, coded), cause = pickle.load(sys.stdin.buffer), None
        try:
            if coded:
                _pass_on(outputs, url, *coded)
        except (av.error.FFmpegError, OSError) as error:
            cause = describe(error)
        if (cause or not coded) and url in outputs:
            with contextlib.suppress(av.error.FFmpegError, OSError):
                outputs.pop(url).close()
        pickle.dump(cause, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
