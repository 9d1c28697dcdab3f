"""Where a run has stepped down from a fast path that does not work on this machine, and why."""

from typing import Any

from streampipe.runtime.events import log


class Fallbacks:
    def __init__(self) -> None:
        self._reasons: dict[tuple[str, str, str], None] = {}

    def note(self, fast: str, instead: str, why: str) -> None:
        """Each is logged once."""
        if (fast, instead, why) not in self._reasons:
            self._reasons[fast, instead, why] = None
            log.warning("using %s in place of %s: %s", instead, fast, why)

    def describe(self) -> dict[str, Any]:
        """For the report."""
        steps = [{"from": fast, "to": instead, "why": why} for fast, instead, why in list(self._reasons)]
        return {"fallbacks": steps} if steps else {}
