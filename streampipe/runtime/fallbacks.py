"""Where a run has stepped down from a fast path that does not work on this machine, and why."""

from functools import lru_cache
from typing import Any

from streampipe.runtime.events import log


@lru_cache(maxsize=256)
def _warn_once(fast: str, instead: str, why: str) -> None:
    log.warning("using %s in place of %s: %s", instead, fast, why)


def cause_of(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), repr(error))


class Fallbacks:
    def __init__(self) -> None:
        self._reasons: dict[tuple[str, str, str], None] = {}

    def note(self, fast: str, instead: str, why: str) -> None:
        self._reasons[fast, instead, why] = None
        _warn_once(fast, instead, why)

    def describe(self) -> dict[str, Any]:
        """For the report."""
        steps = [{"from": fast, "to": instead, "why": why} for fast, instead, why in list(self._reasons)]
        return {"fallbacks": steps} if steps else {}
