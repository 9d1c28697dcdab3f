"""What comes over an RTSP connection: messages, and packets between them (RFC 2326, sections 4 and 10.12)."""

import errno
import re
from typing import NamedTuple

_MOST_HEADER_BYTES, _MOST_BODY_BYTES = 32 << 10, 256 << 10
_LONGEST_START = 1100
_DOLLAR = ord("$")
# A packet, a response or a request. Some cameras put stray bytes between them.
_START = re.compile(
    rb"\$[\x00-\x1f]..[\x80-\xbf]|RTSP/\d\.\d +\d{3}|[A-Z_]{4,16} \S{1,1024} RTSP/\d\.\d\r?\n", re.DOTALL
)
_END_OF_HEADERS = re.compile(rb"\r?\n\r?\n")

Interleaved = tuple[int, bytes]  # a channel, and a packet of RTP or RTCP


class Message(NamedTuple):
    status: int | None  # None for a request
    headers: list[tuple[str, str]]  # with their names in lower case
    body: bytes

    def every(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key == name]

    def get(self, name: str) -> str:
        return next(iter(self.every(name)), "")


def number(text: str, default: int = 0) -> int:
    """The whole number that a field begins with."""
    return int(match[1]) if (match := re.match(r"\s*([0-9]{1,10})", text)) else default


def _message_at(data: bytes, at: int) -> tuple[Message, int] | None:
    """And where it ends. None if it has not all come."""
    if not (blank := _END_OF_HEADERS.search(data, at, at + _MOST_HEADER_BYTES)):
        if len(data) - at > _MOST_HEADER_BYTES:
            raise OSError(errno.EMSGSIZE, "its RTSP headers are too long")
        return None
    first, *lines = (line.decode("latin-1") for line in data[at : blank.start()].splitlines())
    fields = (line.partition(":") for line in lines)
    status = number(first.partition(" ")[2]) if first.startswith("RTSP/") else None
    message = Message(status, [(name.strip().lower(), value.strip()) for name, _, value in fields], b"")
    if (length := number(message.get("content-length"))) > _MOST_BODY_BYTES:
        raise OSError(errno.EMSGSIZE, "its RTSP answer is too long")
    end = blank.end() + length
    return (message._replace(body=data[blank.end() : end]), end) if end <= len(data) else None


class MessageSplitter:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> tuple[list[Message], list[Interleaved]]:
        data, at = self._rest + data, 0
        messages, packets = [], []
        while at < len(data):
            if not (start := _START.search(data, at)):
                at = max(at, len(data) - _LONGEST_START)
                break
            if data[at := start.start()] == _DOLLAR:
                if (end := at + 4 + (data[at + 2] << 8 | data[at + 3])) > len(data):
                    break
                packets.append((data[at + 1], data[at + 4 : end]))
            elif found := _message_at(data, at):
                message, end = found
                messages.append(message)
            else:
                break
            at = end
        self._rest = data[at:]
        return messages, packets
