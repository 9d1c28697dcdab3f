"""What each path answers."""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response

from streampipe.reporting.page import template
from streampipe.serving.figures import Figures
from streampipe.serving.gallery import Allowance, Gallery
from streampipe.serving.journal import Journal
from streampipe.serving.metrics import exposition
from streampipe.serving.wall import Wall, summary

View = Callable[[Request], Awaitable[Response]]

_LARGE_PIXELS, _LARGE_SHARE_OF_A_CORE = 1280, 0.4
_LONGEST_WAIT_S, _POLL_S = 1.0, 0.008  # for a camera's next picture


def _json(value: Any, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


class Views:
    def __init__(self, figures: Figures, gallery: Gallery, journal: Journal) -> None:
        self._figures, self._gallery, self._journal = figures, gallery, journal
        self._wall, self._large = Wall(gallery), Allowance("large", _LARGE_PIXELS, _LARGE_SHARE_OF_A_CORE)
        self._page = template("live.html").render()
        self.watched_s = -math.inf  # when a live page last asked
        self.has_ended = False

    def by_path(self) -> dict[str, View]:
        views = {"/": self._index, "/metrics": self._metrics, "/figures": self._wall_figures}
        return views | {
            "/picture": self._picture,
            "/clip": self._clip,
            "/health": self._health,
            "/healthz": self._health,
        }

    async def _index(self, _request: Request) -> Response:
        return HTMLResponse(self._page)

    async def _metrics(self, _request: Request) -> Response:
        return Response(exposition(self._figures.whole()), media_type="text/plain; version=0.0.4")

    async def _wall_figures(self, request: Request) -> Response:
        """At the end the verdict is the whole run's."""
        self.watched_s, has_ended = time.monotonic(), self.has_ended
        whole = self._figures.whole(anew=has_ended)
        report = whole if has_ended else self._figures.recent()
        tiles = self._wall.tiles(report)
        if "have" in request.query_params:
            self._wall.add_pictures(tiles, set(request.query_params["have"].split(",")))
        lists = {"tiles": tiles, "events": self._journal.events(), "clips": self._journal.clips()}
        return _json(summary(report) | lists | {"duration_s": whole["duration_s"], "has_ended": has_ended})

    async def _picture(self, request: Request) -> Response:
        """With ``after``, it waits a while for a newer picture than that one."""
        source, after = request.query_params.get("source", ""), request.query_params.get("after")
        until_s = time.monotonic() + _LONGEST_WAIT_S
        while after and time.monotonic() < until_s and not self.has_ended:
            if self._gallery.serial(source) and str(self._gallery.serial(source)) != after and not self._large.wait_s:
                break
            await asyncio.sleep(max(self._large.wait_s, _POLL_S))
        if not (drawn := self._gallery.picture(source, self._large)):
            return PlainTextResponse("no picture of that source", 404)
        headers = {"X-Serial": str(drawn.serial), "X-Age-Seconds": f"{self._gallery.age_s(drawn):.3f}"}
        if str(drawn.serial) == after:
            return Response(status_code=204)
        return Response(drawn.jpeg, headers=headers, media_type="image/jpeg")

    async def _clip(self, request: Request) -> Response:
        path = self._journal.path_of(request.query_params.get("number", ""))
        return FileResponse(path) if path else PlainTextResponse("no such clip", 404)

    async def _health(self, _request: Request) -> Response:
        report = self._figures.recent()
        cameras = {name: source["connected"] for name, source in report["sources"].items() if "connected" in source}
        answer = {key: report[key] for key in ("status", "trouble", "verdict")} | {"connected": cameras}
        return _json(answer, 503 if report["status"] == "down" else 200)
