"""What the live page is sent: a tile for each camera, with the pictures that it does not have yet."""

import base64

from streampipe.reporting.findings import camera_cause, camera_state
from streampipe.reporting.naming import explain_stage
from streampipe.reporting.stored import Json, share_lost
from streampipe.reporting.terminal import budget_of, fallback_lines
from streampipe.serving.gallery import Allowance, Gallery

_SHARE_OF_A_CORE = 0.04
_WALL_PIXELS, _SMALLEST_TILE, _LARGEST_TILE = 1600, 320, 960


def _tile(name: str, source: Json, seconds: float) -> Json:
    state = camera_state(source) if source["mode"] == "live" or source["errors"] else "file"
    if state == "connected" and (source.get("degrade_level") or source.get("is_rough")):
        state = "degraded"
    return {
        "name": name,
        "state": state,
        "cause": camera_cause(name, source),
        "fps": source["delivered"] / max(seconds, 1e-3),
        "interval_s": 1 / source["fps"] if source.get("fps") else 0,
        "p99_ms": source.get("stages", {}).get("total", {}).get("p99_ms"),
        "lost": share_lost(source),
    }


def summary(report: Json) -> Json:
    stages = [
        stage | {"name": name, "meaning": explain_stage(report, name), "budget": budget_of(report, name)}
        for name, stage in report["stages"].items()
    ]
    notes = [*report["other_troubles"], *report["advice"], *fallback_lines(report)]
    return {"verdict": report["verdict"], "trouble": report["trouble"], "notes": notes, "stages": stages}


class Wall:
    def __init__(self, gallery: Gallery) -> None:
        self._gallery, self._allowance = gallery, Allowance("wall", _LARGEST_TILE, _SHARE_OF_A_CORE)
        self._drawn_at: dict[str, int] = {}  # The tile that has waited longest is drawn first.
        self._turns = 0

    def tiles(self, report: Json) -> list[Json]:
        """Every camera, in the order given. Of files, those that are playing, or else the last."""
        sources, shown = report["sources"], self._gallery.names()
        playing = {
            name for name in shown if sources.get(name, {}).get("delivered") and sources[name]["mode"] == "paced"
        }
        playing |= set(shown[-1:])
        return [
            _tile(name, source, report["duration_s"])
            for name, source in sources.items()
            if (source.get("state") != "removed" if source["mode"] == "live" else name in playing)
        ]

    def add_pictures(self, tiles: list[Json], known: set[str]) -> None:
        """``known`` has the serial numbers of those that the viewer has."""
        gallery, allowance = self._gallery, self._allowance
        allowance.longest = min(max(round(_WALL_PIXELS / max(len(tiles), 1) ** 0.5), _SMALLEST_TILE), _LARGEST_TILE)
        self._drawn_at = {tile["name"]: self._drawn_at.get(tile["name"], 0) for tile in tiles}
        for tile in sorted(tiles, key=lambda tile: self._drawn_at[tile["name"]]):
            before = gallery.drawn_serial(tile["name"], allowance)
            if not (drawn := gallery.picture(tile["name"], allowance)):
                continue
            if drawn.serial != before:
                self._drawn_at[tile["name"]] = self._turns = self._turns + 1
            if str(drawn.serial) not in known:
                jpeg = base64.b64encode(drawn.jpeg).decode()
                tile["picture"] = {"serial": drawn.serial, "age_s": gallery.age_s(drawn), "jpeg": jpeg}
