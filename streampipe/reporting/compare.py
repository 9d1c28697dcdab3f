"""What moved between two reports."""

import json
from dataclasses import asdict, dataclass

from rich.console import Group, RenderableType

from streampipe.reporting.findings import camera_state
from streampipe.reporting.spelling import listed
from streampipe.reporting.stored import Json, frames_lost, share_lost
from streampipe.reporting.terminal import plain, table

# A smaller rise is noise, however large a share it is of a figure near zero.
_LEAST_MS = {"p50_ms": 0.25, "p99_ms": 2.0}
_LEAST_LOST_PERCENT = 0.5
_LEAST_FRAMES = 2


@dataclass
class Change:
    figure: str
    baseline: float | None
    new: float | None
    worse: bool
    better: bool
    source: str | None = None

    @property
    def cells(self) -> list[str]:
        change = f"{self.new / self.baseline - 1:+.0%}" if self.baseline and self.new is not None else "-"
        return [*("-" if value is None else f"{value:,.2f}" for value in (self.baseline, self.new)), change]


def _rate(report: Json, sources: list[Json]) -> float:
    return round(sum(source["delivered"] for source in sources) / max(report["duration_s"], 1e-9), 2)


def _lost_percent(report: Json) -> float:
    lost, delivered = frames_lost(report), sum(source["delivered"] for source in report["sources"].values())
    return round(100 * lost / max(lost + delivered, 1), 2)


def _is_broken(source: Json) -> bool:
    return camera_state(source) in ("failed", "down", "never connected")


def _failures(report: Json) -> int:
    return ("failure" in report) + sum(map(_is_broken, report["sources"].values()))


class Comparison:
    def __init__(self, new: Json, old: Json, tolerance: float) -> None:
        self._new, self._old, self._tolerance = new, old, tolerance
        self.sections = {"The whole run": self._whole(), "Stages": self._stages(), "Cameras": self._cameras()}
        self.changes = [change for changes in self.sections.values() for change in changes]
        self.is_worse = any(change.worse for change in self.changes)

    def _cost(self, figure: str, before: float | None, after: float | None, least: float) -> Change:
        """Of a figure of which less is better."""
        rise = 0 if before is None or after is None else after - before
        has_moved = abs(rise) > max((before or 0) * self._tolerance, least)
        return Change(figure, before, after, has_moved and rise > 0, has_moved and rise < 0)

    def _gain(self, figure: str, before: float, after: float, least: float = 0) -> Change:
        change = self._cost(figure, before, after, least)
        return Change(figure, before, after, change.better, change.worse)

    def _whole(self) -> list[Change]:
        reports = self._old, self._new
        old_fps, new_fps = (_rate(report, list(report["sources"].values())) for report in reports)
        old_failures, new_failures = map(_failures, reports)
        return [
            self._gain("frames per second", old_fps, new_fps),
            self._cost("frames lost (%)", _lost_percent(self._old), _lost_percent(self._new), _LEAST_LOST_PERCENT),
            Change("failures", old_failures, new_failures, new_failures > old_failures, new_failures < old_failures),
        ]

    def _stages(self) -> list[Change]:
        old, new = self._old["stages"], self._new["stages"]
        return [
            self._cost(f"{stage} {key[:3]} (ms)", old.get(stage, {}).get(key), new.get(stage, {}).get(key), least)
            for stage in old | new
            for key, least in _LEAST_MS.items()
            if not stage.startswith("wait:")  # Only some frames have these, and total holds them.
        ]

    def _cameras(self) -> list[Change]:
        """One that is missing gives no frames, unless the two runs have no camera in common."""
        cameras = {name: source for name, source in self._old["sources"].items() if source["mode"] != "full speed"}
        if not cameras.keys() & self._new["sources"].keys():
            return []
        return [change for name, source in cameras.items() for change in self._camera(name, source)]

    def _camera(self, name: str, old: Json) -> list[Change]:
        new = self._new["sources"].get(name, {"delivered": 0, "dropped": {}})
        old_lost, new_lost = (round(100 * share_lost(source), 2) for source in (old, new))
        old_ms, new_ms = (source.get("stages", {}).get("total", {}).get("p99_ms") for source in (old, new))
        least_fps = _LEAST_FRAMES / max(min(self._old["duration_s"], self._new["duration_s"]), 1e-9)
        least_lost = max(_LEAST_LOST_PERCENT, 100 * _LEAST_FRAMES / max(old["delivered"], 1))
        changes = [
            self._gain(f"{name}: frames per second", _rate(self._old, [old]), _rate(self._new, [new]), least_fps),
            self._cost(f"{name}: frames lost (%)", old_lost, new_lost, least_lost),
            self._cost(f"{name}: total p99 (ms)", old_ms, new_ms, _LEAST_MS["p99_ms"]),
        ]
        for change in changes:
            change.source = name
        return changes

    @property
    def verdict(self) -> str:
        if not self.is_worse:
            return f"Nothing is worse by more than {self._tolerance:.0%}."
        worse = sorted((change for change in self.changes if change.worse), key=lambda change: not change.source)
        return f"Worse by more than {self._tolerance:.0%}: {listed([change.figure for change in worse])}."

    def to_json(self) -> str:
        return json.dumps([asdict(change) for change in self.changes], indent=2) + "\n"

    def to_html(self) -> str:
        from streampipe.reporting.page import template

        old, new = (report.get("machine", {}) | report.get("options", {}) for report in (self._old, self._new))
        return template("comparison.html").render(
            old=self._old,
            new=self._new,
            verdict=self.verdict,
            is_worse=self.is_worse,
            sections={
                title: sorted(changes, key=lambda each: not each.worse) for title, changes in self.sections.items()
            },
            settings=[(name, old[name], new[name]) for name in old if name in new and old[name] != new[name]],
        )

    def __rich__(self) -> RenderableType:
        """Of the cameras' figures, only those that moved."""
        rows = table("figure", "baseline", "new", "change", last=" ")
        for change in self.changes:
            if change.source is None or change.worse or change.better:
                rows.add_row(plain(change.figure), *change.cells, plain("worse" * change.worse, "red"))
        return Group(rows, plain(""), plain(self.verdict, "bold"))
