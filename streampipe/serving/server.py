"""The web server. It has one thread, and all that it reads is cached, so viewers cannot load the pipeline."""

import ipaddress
import json
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote, urlsplit

import jinja2

from streampipe.errors import ConfigError, OutputError
from streampipe.preprocess.cpu import compile_kernel
from streampipe.runtime.threads import USER_CODE_PATIENCE_S, ThreadGroup
from streampipe.serving.gallery import Gallery

try:
    import uvicorn
    from starlette.applications import Starlette
    from starlette.requests import Request
    from starlette.responses import HTMLResponse, PlainTextResponse, Response
    from starlette.routing import Route

    from streampipe.serving.metrics import exposition
except ImportError:
    raise ConfigError("serve needs the serve extra: pip install '.[serve]' in streampipe's folder") from None

_FRESH_S = 0.5
_HEADERS = {
    "Cache-Control": "no-store",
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


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


class Server:
    def __init__(
        self, address: tuple[str, int], token: str | None, report: Callable[[], dict[str, Any]], threads: ThreadGroup
    ) -> None:
        self.gallery = Gallery()
        self._make_report, self._report, self._report_s = report, dict[str, Any](), 0.0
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

        compile_kernel("uint8")
        self._page = (
            jinja2.Environment(loader=jinja2.PackageLoader("streampipe.reporting")).get_template("live.html").render()
        )
        handlers = {"/": self._index, "/metrics": self._metrics, "/figures": self._figures, "/picture": self._picture}
        handlers |= dict.fromkeys(("/health", "/healthz"), self._health)
        app = Starlette(routes=[Route(path, self._guarded(handler)) for path, handler in handlers.items()])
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
                **quiet,
            )
        )
        self._server.config.load()
        self._threads = threads
        threads.start("serve", lambda: self._server.run([listener]), USER_CODE_PATIENCE_S)

    def close(self) -> None:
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

    def _guarded(self, handler: Callable[[Request], Response]) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            offered = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix(
                "Bearer "
            )
            if not self._is_our_host(request.headers.get("host", "")):
                response: Response = PlainTextResponse("unknown host", 403)
            elif self._token and not secrets.compare_digest(offered.encode(), self._token.encode()):
                response = PlainTextResponse("a token is needed", 401, {"WWW-Authenticate": "Bearer"})
            else:
                response = handler(request)
            response.headers.update(_HEADERS)
            return response

        return endpoint

    def _latest(self) -> dict[str, Any]:
        if not self._report or time.monotonic() - self._report_s > _FRESH_S:
            self._report, self._report_s = self._make_report(), time.monotonic()
        return self._report

    def _index(self, _request: Request) -> Response:
        return HTMLResponse(self._page)

    def _metrics(self, _request: Request) -> Response:
        return Response(exposition(self._latest()), media_type="text/plain; version=0.0.4")

    def _figures(self, _request: Request) -> Response:
        report = self._latest()
        return _json(
            {key: report[key] for key in ("duration_s", "verdict", "advice", "sources", "stages")}
            | {"pictures": self.gallery.names()}
        )

    def _picture(self, request: Request) -> Response:
        data = self.gallery.jpeg(request.query_params.get("source", ""))
        return Response(data, media_type="image/jpeg") if data else PlainTextResponse("no picture of that source", 404)

    def _health(self, _request: Request) -> Response:
        """Unhealthy when there are cameras and none is connected."""
        cameras = {
            name: source["connected"] for name, source in self._latest()["sources"].items() if "connected" in source
        }
        status = "ok" if all(cameras.values()) else "degraded" if any(cameras.values()) else "down"
        return _json({"status": status, "connected": cameras}, 503 if status == "down" else 200)
