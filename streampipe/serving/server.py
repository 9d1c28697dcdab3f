"""The web server, on one thread, and who may ask it."""

import ipaddress
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlsplit

from streampipe.errors import ConfigError, OutputError
from streampipe.runtime.clock import Clock
from streampipe.runtime.threads import USER_CODE_PATIENCE_S, ThreadGroup
from streampipe.serving.figures import MARK_EVERY_S, Figures
from streampipe.serving.gallery import Gallery
from streampipe.serving.journal import Journal

try:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse, Response
    from starlette.routing import Route

    from streampipe.serving.views import View, Views
except ImportError:
    raise ConfigError("serve needs the serve extra: pip install '.[serve]' in streampipe's folder") from None

_WATCHED_LATELY_S, _GOODBYE_S = 2.0, 0.8  # A page that is open gets the time to hear that the run has ended.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' blob: data:",
    "Cross-Origin-Resource-Policy": "same-origin",  # Another site may not embed a camera's picture.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def _address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Server:
    def __init__(
        self,
        address: tuple[str, int],
        token: str | None,
        report: Callable[[], dict[str, Any]],
        threads: ThreadGroup,
        clock: Clock,
    ) -> None:
        self.gallery, self.journal, self._figures = Gallery(clock), Journal(), Figures(report, clock)
        self._views = Views(self._figures, self.gallery, self.journal)
        self._host, port = address
        try:
            listener = socket.create_server(address, family=socket.AF_INET6 if ":" in self._host else socket.AF_INET)
        except OSError as error:
            raise OutputError(
                f"cannot serve on {self._host}:{port}: {str(error.strerror).partition(' (')[0].lower()}"
            ) from None
        bound, port = listener.getsockname()[:2]
        self._is_loopback = ipaddress.ip_address(bound).is_loopback
        self._token = token or (None if self._is_loopback else secrets.token_urlsafe(24))
        shown = (
            socket.gethostname()
            if ipaddress.ip_address(bound).is_unspecified
            else f"[{bound}]"
            if ":" in bound
            else bound
        )
        self.url = f"http://{shown}:{port}/" + (f"?token={quote(self._token)}" if self._token and not token else "")

        app = Starlette(routes=[Route(path, self._guarded(view)) for path, view in self._views.by_path().items()])
        quiet: dict[str, Any] = {
            "log_config": None,
            "access_log": False,
            "server_header": False,
            "proxy_headers": False,
        }
        self._server = uvicorn.Server(
            uvicorn.Config(
                app,
                loop="asyncio",
                ws="none",
                lifespan="off",
                limit_concurrency=256,
                timeout_graceful_shutdown=0,
                callback_notify=self._mark,
                timeout_notify=int(MARK_EVERY_S) - 1,  # It is looked at once a second.
                **quiet,
            )
        )
        self._server.config.load()
        self._threads = threads
        threads.start("serve", lambda: self._server.run([listener]), USER_CODE_PATIENCE_S)

    def close(self) -> None:
        self._views.has_ended = True
        if time.monotonic() - self._views.watched_s < _WATCHED_LATELY_S:
            time.sleep(_GOODBYE_S)
        self._server.should_exit = self._server.force_exit = True
        self._threads.join()

    def _is_our_host(self, header: str) -> bool:
        """A page elsewhere can point its own name at this address, so the name must be one of ours."""
        try:
            host = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        if address := _address_of(host):
            return address.is_loopback or not self._is_loopback
        own = socket.gethostname().lower().partition(".")[0]
        return host in ("localhost", self._host.lower()) or (not self._is_loopback and host.partition(".")[0] == own)

    def _guarded(self, view: View) -> View:
        async def endpoint(request: Request) -> Response:
            offered = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix(
                "Bearer "
            )
            if not self._is_our_host(request.headers.get("host", "")):
                response: Response = PlainTextResponse("unknown host", 403)
            elif self._token and not secrets.compare_digest(offered.encode(), self._token.encode()):
                response = PlainTextResponse("a token is needed", 401, {"WWW-Authenticate": "Bearer"})
            else:
                response = await view(request)
            response.headers.update(_HEADERS)
            return response

        return endpoint

    async def _mark(self) -> None:
        self._figures.mark()
