"""HTTP transfers that we make ourselves, where FFmpeg's cannot serve."""

import errno
import http.client
import shutil
import tempfile
import urllib.request
from functools import partial
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

from streampipe.decode.login import Login
from streampipe.decode.network import Network
from streampipe.decode.shared_file import SharedFile
from streampipe.options import urls

URL_MARKS = "%/:?#[]@!$&'()*+,;="
_MOST_LOGINS = 3


class NotHttp(OSError):
    """FFmpeg is less strict, and may understand the server."""


class _Connection(http.client.HTTPConnection):
    def __init__(self, network: Network, is_secure: bool, host: str, **_: Any) -> None:
        self.default_port = 443 if is_secure else 80
        super().__init__(host)
        self._network, self._is_secure = network, is_secure

    def connect(self) -> None:
        self.sock = self._network.connect(self.host, self.port)
        if behind_proxy := self._tunnel_host:  # type: ignore[attr-defined]
            self._tunnel()  # type: ignore[attr-defined]
        if self._is_secure:
            self.sock = self._network.secure(self.sock, behind_proxy or self.host)


class _Handler(urllib.request.AbstractHTTPHandler):
    """Makes each request on a socket of our own, and logs in to the one host that the user named."""

    def __init__(self, network: Network, url: str) -> None:
        super().__init__()
        self._network, self._login, self._home = network, Login(url), urlsplit(_without_credentials(url))

    def _is_home(self, request: urllib.request.Request) -> bool:
        place = urlsplit(request.full_url)
        return place.hostname == self._home.hostname and place.scheme in (self._home.scheme, "https")

    def http_open(self, request: urllib.request.Request) -> Any:
        connection = partial(_Connection, self._network, request.type == "https")
        for _ in range(_MOST_LOGINS):
            if self._is_home(request) and (answer := self._login.header("GET", request.selector)):
                request.add_unredirected_header("Authorization", answer)
            response = self.do_open(connection, request)
            self._network.answers += 1
            if response.status != 401:
                self._login.accepted()
                break
            challenges = response.headers.get_all("WWW-Authenticate", ["Basic"])
            if not (self._is_home(request) and self._login.take_challenge(challenges)):
                break
            response.close()
        return response

    https_open = http_open
    http_request = https_request = urllib.request.AbstractHTTPHandler.do_request_


def _without_credentials(url: str) -> str:
    parts = urls.split(url)
    return f"{parts.scheme}://{parts.host}{quote(parts.rest, safe=URL_MARKS)}"


class WebClient:
    """Requests to one address and to those that it leads to, with its login and its cookies."""

    def __init__(self, url: str, network: Network) -> None:
        self.url, self.network = _without_credentials(url), network
        self._opener = urllib.request.OpenerDirector()  # The default one would also open file: and ftp: addresses.
        self._opener.addheaders = [("User-Agent", "streampipe"), ("Accept", "*/*")]
        for handler in (
            urllib.request.ProxyHandler(),
            urllib.request.UnknownHandler(),
            urllib.request.HTTPCookieProcessor(),
            _Handler(network, url),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
        ):
            self._opener.add_handler(handler)

    def get(self, url: str | None = None, headers: dict[str, str] | None = None) -> "Transfer":
        try:
            request = urllib.request.Request(quote(url or self.url, safe=URL_MARKS), headers=headers or {})
            return Transfer(self._opener.open(request), self.network)
        except HTTPError as error:
            error.close()
            raise
        except (http.client.InvalidURL, ValueError):
            raise OSError(errno.EINVAL, "not a valid address") from None
        except http.client.RemoteDisconnected:
            raise OSError(errno.ECONNRESET, "the server hung up") from None
        except http.client.HTTPException:
            raise NotHttp(errno.EIO, "the server did not answer in HTTP") from None


class Transfer:
    """A response's body. Every failure is an OSError, also a break that FFmpeg would take for the end."""

    def __init__(self, response: Any, network: Network) -> None:
        self._response, self._network, self._head = response, network, b""
        self.url: str = response.url  # after any redirect
        self.status: int = response.status
        self.content_type: str = response.headers.get_content_type()
        if self.content_type.startswith("multipart/"):  # Some cameras declare the first picture's length, or 0.
            response.length = None
        self.has_length = response.length is not None
        self.tells_its_end: bool = self.has_length or response.chunked  # Otherwise a break looks like the end.

    def peek(self, size: int) -> bytes:
        """At least its first ``size`` bytes, if it has that many. ``read`` will still give them."""
        while len(self._head) < size and (more := self._receive(1 << 16)):
            self._head += more
        return self._head

    def read(self, size: int = 1 << 16) -> bytes:
        data, self._head = self._head[:size], self._head[size:]
        return data or self._receive(size)

    def read_all(self, most_bytes: int) -> bytes:
        """And close."""
        body = bytearray()
        try:
            while data := self.read():
                body += data
                if len(body) > most_bytes:
                    raise OSError(errno.EFBIG, f"it sent over {most_bytes >> 20} MB in one piece")
        finally:
            self.close()
        return bytes(body)

    def _receive(self, size: int) -> bytes:
        try:
            data: bytes | None = self._response.read1(size)
        except (http.client.HTTPException, ConnectionError):
            data = None
        self._network.check()
        if data is None or (not data and self._response.length):  # what is left of it
            raise OSError(errno.EIO, "the transfer was cut short")
        self._network.received += len(data)
        return data

    def close(self) -> None:
        self._response.close()


def spooled(stream: Any) -> SharedFile:
    """All the rest of a stream, in a file that goes when it is dropped."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(stream, file)
    return SharedFile(file)
