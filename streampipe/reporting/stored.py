"""Reading a stored report. Only the keys of the public contract are required; the rest have defaults."""

from typing import Any

from streampipe.budgets.limits import NO_LOSS

VERSION = 1
MOST_BREACH_EVENTS, MOST_OTHER_EVENTS = 200, 1000
Json = dict[str, Any]  # a report, or a part of one

_SOURCE: dict[str, Any] = {"reconnects": 0, "mode": "full speed", "errors": []}
_STAGE: dict[str, Any] = {"wait_ms": 0.0, "busy": None, "budget_ms": None, "breaches": 0, "first_breach_s": None}


def empty_sections() -> dict[str, Any]:
    return {
        "advice": [],
        "event_counts": {},
        "events": [],
        "slowest": [],
        "timeline": {"bucket_s": 1, "stages": {}, "sources": {}},
        "queues": {"bucket_s": 1, "depths": {}},
        "histograms": {"stages": {}, "sources": {}},
    }


def _numbers(section: Any, *keys: str) -> None:
    for key in keys:
        if not isinstance(section[key], int | float):
            raise TypeError(f"{key} is not a number")


def check_stored(data: Any) -> dict[str, Any]:
    """Raises ValueError with the cause."""
    try:
        if data["version"] != VERSION:
            raise ValueError(f"its format is version {data['version']}, not {VERSION}")
        _numbers(data, "duration_s")
        for source in data["sources"].values():
            _numbers(source, "read", "delivered")
            _numbers(source["dropped"], *source["dropped"])
        for stage in data["stages"].values():
            _numbers(stage, "count", "p50_ms", "p95_ms", "p99_ms", "max_ms")
        defaults = empty_sections() | {"verdict": f"The bottleneck is {data['bottleneck']}."}
        report = data | {key: value for key, value in defaults.items() if key not in data}
        report["sources"] = {name: _SOURCE | source for name, source in data["sources"].items()}
        report["stages"] = {
            name: _STAGE | {"work_ms": stage["p50_ms"]} | stage for name, stage in data["stages"].items()
        }
    except KeyError as error:
        raise ValueError(f"it has no {error}") from None
    except (TypeError, AttributeError) as error:
        raise ValueError(str(error)) from None
    return report


def losses(source: Json) -> dict[str, int]:
    """Wanted frames that did not come: not those that ``fps`` or ``motion`` passed over, or the end cut off."""
    return {reason: count for reason, count in source["dropped"].items() if reason not in NO_LOSS and count}


def frames_lost(report: Json) -> int:
    return sum(sum(losses(source).values()) for source in report["sources"].values())


def share_lost(source: Json) -> float:
    lost = sum(losses(source).values())
    return lost / max(lost + source["delivered"] + source["dropped"].get("still", 0), 1)


def is_timed(report: Json) -> bool:
    return any(source["mode"] != "full speed" for source in report["sources"].values())
