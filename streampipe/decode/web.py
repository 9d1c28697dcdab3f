"""HTTP transfers that we make ourselves, where FFmpeg's cannot serve."""

import base64
import errno
import shutil
import tempfile
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote_to_bytes
from urllib.request import Request, urlopen

from streampipe.decode.container import WEB_STALL_S
from streampipe.decode.shared_file import SharedFile
from streampipe.options import urls

_URL_MARKS = "%/:?#[]@!$&'()*+,;="


class Transfer:
    """A response's body. Every failure is an OSError, also a break that FFmpeg would take for the end."""

    def __init__(self, url: str) -> None:
        scheme, credentials, rest = urls.split(urls.for_ffmpeg(url))
        request = Request(f"{scheme}://{quote(rest, safe=_URL_MARKS)}")
        if credentials:
            login = base64.b64encode(unquote_to_bytes(credentials)).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        try:
            self._response: Any = urlopen(request, timeout=WEB_STALL_S)
        except HTTPException:
            raise OSError(errno.EIO, "the server did not answer in HTTP") from None
        self.has_length = self._response.length is not None

    def read(self, size: int = 1 << 16) -> bytes:
        try:
            if (data := self._response.read1(size)) or not self._response.length:  # what is left of it
                return data
        except (HTTPException, ConnectionError):
            pass
        raise OSError(errno.EIO, "the transfer was cut short")

    def close(self) -> None:
        self._response.close()


def spooled(stream: Any) -> SharedFile:
    """All the rest of a stream, in a file that goes when it is dropped."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, file)
    return SharedFile(file)
