"""Setting an RTSP session up, and keeping it alive (RFC 2326)."""

import contextlib
import errno
import ipaddress
import re
import secrets
from urllib.parse import quote

from streampipe.decode.causes import NO_SUCH_STREAM, WRONG_PASSWORD
from streampipe.decode.login import Login
from streampipe.decode.network import Network
from streampipe.options import urls
from streampipe.sources.camera.rtsp.link import Link
from streampipe.sources.camera.rtsp.messages import Message, number
from streampipe.sources.camera.rtsp.rtp import receiver_report
from streampipe.sources.camera.rtsp.sdp import Track, control_url, video_tracks

_MOST_REDIRECTS, _MOST_LOGINS = 5, 3
_REPORT_EVERY_S = 5.0
_PRINTABLE = "".join(map(chr, range(33, 127))).replace('"', "")


class Unsupported(OSError):
    """The camera sends what only FFmpeg can read."""


class SetupFailed(OSError):
    """The camera answered, but not as we expected. FFmpeg may get on with it."""


def _for_requests(url: str) -> str:
    parts = urls.split(url)
    return quote(f"{parts.scheme}://{parts.host}{parts.rest}", _PRINTABLE, errors="replace")


def _from_camera(text: str) -> str:
    return quote(text, _PRINTABLE, "latin-1", "replace")


def _pair(transport: str, name: str) -> tuple[int, int] | None:
    found = re.search(rf"{name}=([0-9]{{1,5}})(?:-([0-9]{{1,5}}))?", transport)
    return (int(found[1]), int(found[2] or int(found[1]) + 1)) if found else None


class Session:
    """One video track, playing."""

    link: Link
    track: Track

    def __init__(self, url: str, transport: str | None, video_stream: int | None, network: Network) -> None:
        self._url, self._login, self._network = _for_requests(url), Login(url), network
        self._sequence, self._id, self._timeout_s = 0, "", 60
        self._keep_alive = "OPTIONS"
        self._server_ports: tuple[int, int] | None = None
        self._own_number = secrets.token_bytes(4)
        self._kept_s: float | None = None
        self._reported_s: float | None = None
        self.link = Link(self._url, network)
        try:
            self._play(transport == "udp", video_stream or 0)
        except BaseException as error:
            self.close()
            network.check()
            if isinstance(error, ConnectionError) or getattr(error, "errno", None) == errno.EMSGSIZE:
                raise SetupFailed(*error.args) from None
            raise

    def keep_alive(self, now_s: float) -> None:
        """Call it often. It waits for no answer, and reads those that have come."""
        while self.link.responses:
            response = self.link.responses.popleft()
            if response.status == 454 and self._keep_alive != "OPTIONS":
                raise OSError(errno.ECONNRESET, "the camera ended the session")
            if response.status == 401 and self._login.take_challenge(response.every("www-authenticate")):
                self._send(self._keep_alive, self._url)
            elif response.status == 200:
                self._login.accepted()
            elif self._keep_alive != "OPTIONS":  # It listed a method that it does not have.
                self._keep_alive = "OPTIONS"
                self._send(self._keep_alive, self._url)
        if self._kept_s is None:
            self._kept_s = now_s
        if now_s - self._kept_s >= self._timeout_s / 2:
            self._kept_s = now_s
            self._send(self._keep_alive, self._url)
        if self._server_ports and (self._reported_s is None or now_s - self._reported_s >= _REPORT_EVERY_S):
            self._reported_s = now_s
            self.link.send_udp(True, self._server_ports[1], receiver_report(self._own_number))

    def close(self) -> None:
        """Cameras allow only a few sessions, and would keep this one until its timeout."""
        if self._id:
            with contextlib.suppress(OSError):
                self._send("TEARDOWN", self._url)
        self.link.close()

    def _play(self, over_udp: bool, video_stream: int) -> None:
        description = self._describe()
        tracks, session_control = video_tracks(description.body)
        if video_stream >= len(tracks) or not tracks[video_stream].is_supported:
            raise Unsupported
        self.track = tracks[video_stream]
        base = self._resolved(description.get("content-base") or description.get("content-location"))
        self._url = _from_camera(session_control) if urls.scheme_of(session_control) else base
        self._set_up(control_url(self._url, _from_camera(self.track.control)), over_udp)
        self._expect("PLAY", self._request("PLAY", self._url, Range="npt=0.000-"))

    def _describe(self) -> Message:
        for _ in range(_MOST_REDIRECTS):
            response = self._request("OPTIONS", self._url)
            self._keep_alive = "GET_PARAMETER" if "GET_PARAMETER" in response.get("public") else "OPTIONS"
            if not _is_redirect(response) and response.status != 401:  # It is no matter if it knows no OPTIONS.
                response = self._request("DESCRIBE", self._url, Accept="application/sdp")
            if not _is_redirect(response):
                if response.status == 404:
                    raise OSError(errno.ENOENT, NO_SUCH_STREAM)
                return self._expect("DESCRIBE", response)
            self._redirect(self._resolved(response.get("location")))
        raise OSError(errno.ELOOP, "it redirects without end")

    def _resolved(self, place: str) -> str:
        if urls.scheme_of(place):
            return _from_camera(place)
        parts = urls.split(self._url)
        return f"{parts.scheme}://{parts.host}{_from_camera(place)}" if place.startswith("/") else self._url

    def _redirect(self, url: str) -> None:
        """The user's password goes to no other host."""
        if urls.scheme_of(url) not in (("rtsps",) if self.link.is_secure else ("rtsp", "rtsps")):
            raise OSError(errno.EIO, "it redirects to an address that is not RTSP, or is less secure")
        if urls.split(url).credentials or urls.host_and_port(url, 0)[0] != urls.host_and_port(self._url, 0)[0]:
            self._login = Login(url)
        self._login.accepted()
        self._url = _for_requests(url)
        self._redial()

    def _redial(self) -> None:
        self.link.close()
        self.link = Link(self._url, self._network)

    def _set_up(self, url: str, over_udp: bool) -> None:
        wanted = "RTP/AVP/TCP;unicast;interleaved=0-1"
        if over_udp and not self.link.is_secure:  # UDP would not be encrypted.
            port = self.link.open_udp()
            wanted = f"RTP/AVP;unicast;client_port={port}-{port + 1}"
        response = self._request("SETUP", url, Transport=wanted)
        if response.status == 461:
            other = "tcp" if over_udp else "udp"
            raise SetupFailed(errno.EIO, f"it refuses this transport; try transport='{other}'")
        session, _, timeout = self._expect("SETUP", response).get("session").partition(";")
        self._id, self._timeout_s = session.strip(), number(timeout.partition("=")[2]) or 60
        granted = response.get("transport")
        self.link.channels = _pair(granted, "interleaved") or self.link.channels
        if "multicast" in granted or ("client_port" in granted and "client_port" not in wanted):
            raise Unsupported
        if "client_port" in wanted and (ports := _pair(granted, "server_port")):
            self._use_udp(ports, re.search(r"source=([^;]+)", granted))

    def _use_udp(self, ports: tuple[int, int], source: re.Match[str] | None) -> None:
        with contextlib.suppress(ValueError):
            named, own = ipaddress.ip_address(source[1] if source else ""), ipaddress.ip_address(self.link.sender)
            if named.version == own.version and named.is_global == own.is_global and not named.is_unspecified:
                self.link.sender = str(named)  # Behind a NAT, a camera names an address that we never see.
        self._server_ports = ports
        self.link.send_udp(False, ports[0], b"\x80" + bytes(11))  # This opens the way through our own NAT.

    @staticmethod
    def _expect(method: str, response: Message) -> Message:
        if response.status in (401, 403):
            raise OSError(errno.EACCES, WRONG_PASSWORD)
        if response.status != 200:
            raise SetupFailed(errno.EIO, f"it answered {method} with status {response.status}")
        return response

    def _request(self, method: str, url: str, **headers: str) -> Message:
        response = self._exchange(method, url, headers)
        for _ in range(_MOST_LOGINS):
            if response.status != 401 or not self._login.take_challenge(response.every("www-authenticate")):
                break
            try:
                response = self._exchange(method, url, headers)
            except ConnectionError:  # Some cameras hang up after a challenge.
                if method not in ("OPTIONS", "DESCRIBE"):
                    raise
                self._redial()
                response = self._exchange(method, url, headers)
        if response.status != 401:
            self._login.accepted()
        return response

    def _exchange(self, method: str, url: str, headers: dict[str, str]) -> Message:
        self._send(method, url, headers)
        response = self.link.next_response()
        self._network.answers += 1
        return response

    def _send(self, method: str, url: str, headers: dict[str, str] | None = None) -> None:
        self._sequence += 1
        fields = {"CSeq": str(self._sequence), "User-Agent": "streampipe", "Session": self._id, **(headers or {})}
        fields["Authorization"] = self._login.header(method, url) or ""
        lines = [f"{method} {url} RTSP/1.0", *(f"{name}: {value}" for name, value in fields.items() if value)]
        self.link.send("\r\n".join([*lines, "", ""]).encode("latin-1"))


def _is_redirect(response: Message) -> bool:
    return response.status in (301, 302, 303, 305, 307) and bool(response.get("location"))
