"""Finding the JPEGs in an MJPEG stream by their own markers (ITU-T T.81, annex B).

Cheap firmware gets boundaries, lengths and line ends wrong in every possible way, so none of those is relied on.
"""

import errno
import re

START = b"\xff\xd8\xff"
_END = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # not the restart markers, which lie within a scan
_START_OF_IMAGE, _END_OF_IMAGE, _START_OF_SCAN = 0xD8, 0xD9, 0xDA
_FRAMING = re.compile(rb"(?:\r?\n)*(?:--|Content-)[\t\r\n -~]*\Z", re.IGNORECASE)
_FRAMING_BYTES = 1024
MOST_BYTES = 64 << 20


class JpegSplitter:
    def __init__(self) -> None:
        self._data = bytearray()  # from the start of the picture that is coming
        self._at = 0  # where to look for its next marker; 0 between pictures
        self._is_in_scan = self._is_damaged = self._marks_ends = False

    def feed(self, data: bytes) -> list[tuple[bytes, bool]]:
        """The pictures that these bytes complete, and whether each is known to be damaged."""
        self._data += data
        pictures = []
        while self._find_start() and (picture := self._walk()):
            pictures.append(picture)
        if len(self._data) > MOST_BYTES:
            raise OSError(errno.EFBIG, f"it sent a picture of over {MOST_BYTES >> 20} MB")
        return pictures

    def finish(self) -> list[tuple[bytes, bool]]:
        """At the end of the stream: a picture that had no end marker."""
        pictures = [self._unmarked(len(self._data))] if self._at else []
        self._data.clear()
        return pictures

    def _find_start(self) -> bool:
        if not self._at:
            start = self._data.find(START)
            del self._data[: start if start >= 0 else 1 - len(START)]
            self._at, self._is_in_scan, self._is_damaged = 2 * (start >= 0), False, False
        return bool(self._at)

    def _walk(self) -> tuple[bytes, bool] | None:
        """Segments are stepped over by their lengths, as one may hold a thumbnail with markers of its own."""
        data = self._data
        while marker := _MARKER.search(data, self._at):
            at, kind = marker.start(), data[marker.end() - 1]
            self._is_damaged |= not self._is_in_scan and bool(data[self._at : at].strip(b"\xff\x00"))
            if kind == _END_OF_IMAGE:
                self._marks_ends = True
                return self._take(marker.end()), self._is_damaged
            if kind == _START_OF_IMAGE:
                return self._unmarked(at)
            if at + 4 > len(data):
                self._at = at
                return None
            self._at, self._is_in_scan = at + 2 + int.from_bytes(data[at + 2 : at + 4]), kind == _START_OF_SCAN
        if len(data) - 1 > self._at:
            self._is_damaged |= not self._is_in_scan and bool(data[self._at : -1].strip(b"\xff\x00"))
            self._at = len(data) - 1
        return None

    def _unmarked(self, end: int) -> tuple[bytes, bool]:
        """Some cameras always leave the end marker out. For those, the decoder tells whether more is missing."""
        picture = self._take(end)
        picture = picture[:-_FRAMING_BYTES] + _FRAMING.sub(b"", picture[-_FRAMING_BYTES:])
        return picture + _END, self._is_damaged or self._marks_ends or not self._is_in_scan

    def _take(self, end: int) -> bytes:
        picture, self._at = bytes(self._data[:end]), 0
        del self._data[:end]
        return picture
