"""HLS from the web (RFC 8216), as one stream of bytes for FFmpeg's demuxers.

FFmpeg's own client cannot be cancelled, takes an outage for the end, and drops TLS options after the first request.
"""

import errno
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urljoin

import av

from streampipe.decode.web import Transfer, WebClient

_MOST_PLAYLIST_BYTES, _MOST_SEGMENT_BYTES = 16 << 20, 512 << 20
_BEHIND_SEGMENTS = 3  # how far before a live playlist's end playing begins, as the RFC asks
_ATTRIBUTE = re.compile(r'([A-Z0-9-]{1,32})=(?:"([^"]*)"|([^,]*))')


class Piece(NamedTuple):
    """Something to fetch."""

    url: str
    span: range | None = None  # of bytes
    key: tuple[str, int] | None = None  # for AES-128: the key's address, and the IV


class Segment(NamedTuple):
    number: int
    length_s: float
    media: Piece
    header: Piece | None  # a fragmented MP4's


class Playlist(NamedTuple):
    segments: list[Segment]
    variants: list[tuple[tuple[int, int], str]]  # each one's pixels and bit rate, and its address
    target_s: float
    has_ended: bool


def is_playlist(head: bytes) -> bool:
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"#EXTM3U")


def _span(text: str | None, after: int = 0) -> range | None:
    if text is None:
        return None
    length, _, start = text.partition("@")
    return range(int(start or after), int(start or after) + int(length))


def parse_playlist(text: str, url: str) -> Playlist:
    """Raises ValueError or KeyError for one that makes no sense."""
    segments: list[Segment] = []
    variants, header, key, span = [], None, None, None
    tags: dict[str, str] = {}  # the latest value of each

    def attributes(tag: str) -> dict[str, str]:
        return {name: quoted or bare for name, quoted, bare in _ATTRIBUTE.findall(tags.pop(tag))}

    def piece(name: str, span: range | None, number: int) -> Piece:
        cipher = key and (urljoin(url, key["URI"]), int(key["IV"], 16) if "IV" in key else number)
        return Piece(urljoin(url, name), span, cipher or None)

    for line in filter(None, map(str.strip, text.splitlines())):
        number = int(tags.get("#EXT-X-MEDIA-SEQUENCE", 0)) + len(segments)
        tag, _, value = line.partition(":")
        if line.startswith("#"):
            tags[tag] = value
        if tag == "#EXT-X-KEY":
            if (key := attributes(tag))["METHOD"] not in ("NONE", "AES-128"):
                raise OSError(errno.EIO, "it is encrypted in a way other than AES-128")
            key = None if key["METHOD"] == "NONE" else key
        elif tag == "#EXT-X-MAP":
            fields = attributes(tag)
            header = piece(fields["URI"], _span(fields.get("BYTERANGE")), number)
        elif not line.startswith("#") and "#EXT-X-STREAM-INF" in tags:
            fields = attributes("#EXT-X-STREAM-INF")
            width, _, height = fields.get("RESOLUTION", "0x0").lower().partition("x")
            variants.append(((int(width) * int(height), int(fields.get("BANDWIDTH", 0))), urljoin(url, line)))
        elif not line.startswith("#") and "#EXTINF" in tags:
            span = _span(tags.pop("#EXT-X-BYTERANGE", None), span.stop if span else 0)
            length_s = float(tags.pop("#EXTINF").partition(",")[0])
            segments.append(Segment(number, length_s, piece(line, span, number), header))
    has_ended = "#EXT-X-ENDLIST" in tags or tags.get("#EXT-X-PLAYLIST-TYPE") == "VOD"
    return Playlist(segments, variants, min(max(0.2, float(tags.get("#EXT-X-TARGETDURATION", 1))), 60), has_ended)


def _decrypted(data: bytes, key: bytes, iv: int) -> bytes:
    """Python has no AES, but FFmpeg's crypto protocol does."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "segment")).write_bytes(data)
        with av.open(f"crypto:{path}", format="data", options={"key": key.hex(), "iv": f"{iv:032x}"}) as clear:
            return b"".join(bytes(packet) for packet in clear.demux())


class HlsClient:
    """One variant of one playlist."""

    def __init__(self, client: WebClient, first: Transfer, variant: int | None, resume_at: int | None = None) -> None:
        """``resume_at`` is the ``next_number`` of a connection that was lost."""
        self._client, self._url = client, client.url
        self._key: tuple[str, bytes] = "", b""
        self.playlist = self._parse(first)
        self.variants = len(
            variants := [each for each in self.playlist.variants if each[0][0]] or self.playlist.variants
        )
        self.variant = 0
        if variants:
            self.variant = variants.index(max(variants)) if variant is None else variant
            if self.variant >= len(variants):
                raise OSError(errno.EINVAL, f"has no video_stream {variant}; they go from 0 to {len(variants) - 1}")
            self._url = variants[self.variant][1]
            self.playlist = self._parse(client.get(self._url))
        self.is_live = resume_at is not None or not self.playlist.has_ended
        self.next_number = resume_at
        self.missing: list[Segment] = []  # of a finished playlist, in the latest pass over it

    def chunks(self) -> Iterator[bytes]:
        """Whole segments, from the start of a finished playlist or near the end of a live one."""
        missing = self.missing = []
        header = None
        for segment in self._live_segments() if self.is_live else self.playlist.segments:
            try:
                data = self._fetch(segment.media)
                if segment.header and segment.header != header:
                    data, header = self._fetch(segment.header) + data, segment.header
            except (OSError, av.error.FFmpegError):
                self._client.network.check()
                if self.is_live or len(missing) + 1 == len(self.playlist.segments):
                    raise
                missing.append(segment)
                continue
            yield data

    def _live_segments(self) -> Iterator[Segment]:
        """It ends only when the playlist says so. Any other break is an error."""
        is_first = True
        while True:
            segments = self.playlist.segments
            if segments and is_first:
                has_restarted = (self.next_number or 0) > segments[-1].number + 1
                resume_at = 0 if has_restarted else self.next_number or 0
                self.next_number, is_first = max(segments[-_BEHIND_SEGMENTS:][0].number, resume_at), False
            at = (self.next_number or 0) - segments[0].number if segments else 0
            if not 0 <= at <= 2 * len(segments) + 1:  # A cache may be a segment or two behind.
                raise OSError(errno.EIO, "its playlist skipped segments, or began again")
            if at < len(segments):
                self.next_number = segments[at].number + 1
                yield segments[at]
            elif self.playlist.has_ended:
                return
            else:
                self._client.network.pause(self.playlist.target_s / 4)
            if not self.playlist.has_ended:
                self.playlist = self._parse(self._client.get(self._url))

    @staticmethod
    def _parse(transfer: Transfer) -> Playlist:
        data = transfer.read_all(_MOST_PLAYLIST_BYTES)
        try:
            if is_playlist(data):
                return parse_playlist(data.decode("utf-8-sig", "replace"), transfer.url)
        except (ValueError, KeyError):
            pass
        raise OSError(errno.EIO, "its playlist cannot be read")

    def _fetch(self, piece: Piece) -> bytes:
        span = piece.span
        transfer = self._client.get(piece.url, {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else None)
        data = transfer.read_all(_MOST_SEGMENT_BYTES)
        if span and transfer.status != 206:  # The server knows no ranges.
            data = data[span.start : span.stop]
        if piece.key is None:
            return data
        if self._key[0] != piece.key[0]:
            self._key = piece.key[0], self._client.get(piece.key[0]).read_all(_MOST_PLAYLIST_BYTES)
        return _decrypted(data, self._key[1], piece.key[1])
