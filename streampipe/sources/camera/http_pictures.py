"""HTTP cameras that send whole pictures: as an MJPEG stream, or as one snapshot for each request."""

from collections.abc import Iterator

from streampipe.decode.bitstream import Bitstream
from streampipe.decode.container import new_packet
from streampipe.decode.web import Transfer, WebClient
from streampipe.runtime.clock import Clock
from streampipe.sources.camera import jpegs
from streampipe.sources.camera.stream import Arrival, LiveStream

_SNAPSHOT_FPS = 10.0
_OTHER_CODECS = {b"\x89PNG": "png", b"BM": "bmp", b"RIFF": "webp"}  # by how a snapshot begins
_FRAMING = (b"--", b"content-type: image/jp", b"content-type:image/jp")


def is_mjpeg(transfer: Transfer) -> bool:
    if transfer.content_type.startswith("multipart/"):
        return True
    return not transfer.has_length and transfer.peek(32).lstrip().lower().startswith(_FRAMING)


def is_snapshot(transfer: Transfer) -> bool:
    head = transfer.peek(12)
    return head.startswith((jpegs.START, *_OTHER_CODECS)) and head[8:12] != b"AVI "


class HttpPictures(LiveStream):
    format, has_lag = "mpjpeg", False

    def __init__(self, label: str, client: WebClient, first: Transfer, fps: float | None, clock: Clock) -> None:
        """``fps`` is how often snapshots are asked for."""
        self.label, self._client, self._transfer, self._clock = label, client, first, clock
        self.codec = next((codec for mark, codec in _OTHER_CODECS.items() if first.peek(4).startswith(mark)), "mjpeg")
        self.bitstream = Bitstream(all_keyframes=True)
        self._splitter = jpegs.JpegSplitter()
        self._period_s = 1 / (fps or _SNAPSHOT_FPS)
        self.quiet_s = 0.0 if is_mjpeg(first) else 2 * self._period_s

    def arrivals(self) -> Iterator[Arrival]:
        asked_s = self._clock.now()
        while True:
            count = 0
            for count, (picture, is_damaged) in enumerate(self._pictures(), 1):  # noqa: B007
                packet = new_packet(picture)
                packet.is_corrupt = is_damaged
                packet.is_keyframe = True  # FFmpeg would add a PNG without this to the one before.
                yield Arrival(packet, None, self._clock.now())
            if count != 1:
                return
            self._transfer.close()  # It was a snapshot.
            asked_s = max(asked_s + self._period_s, self._clock.now())
            self._client.network.pause(asked_s - self._clock.now())
            self._transfer = self._client.get()

    def close(self) -> None:
        self._transfer.close()

    def _pictures(self) -> Iterator[tuple[bytes, bool]]:
        if self.codec != "mjpeg":
            yield self._transfer.read_all(jpegs.MOST_BYTES), False
            return
        splitter = self._splitter
        has_one = self._transfer.has_length and self._transfer.peek(3).startswith(jpegs.START)
        while data := self._transfer.read(1 << 18):
            for picture in splitter.feed(data):
                yield picture
                if has_one:  # Whatever follows belongs to it, such as a preview.
                    splitter.finish()
                    return
        yield from splitter.finish()
