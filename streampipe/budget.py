"""A latency budget, as users write it."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from streampipe.errors import ConfigError, bad_choice

STAGES = ("decode", "preprocess", "batch", "transfer", "consumer", "save", "total")
ACTIONS = ("warn", "drop", "degrade", "fail")

_MILLISECONDS = {"us": 0.001, "µs": 0.001, "ms": 1.0, "s": 1000.0}
_TIME = re.compile(r"(\d+\.?\d*|\.\d+)\s*(us|µs|ms|s)")


@dataclass(frozen=True)
class Budget:
    """How long a stage may take, and what happens when it takes longer: ``Budget(5, "drop")``."""

    ms: float
    action: str = "warn"

    def __post_init__(self) -> None:
        if not isinstance(self.ms, int | float) or not 0 < self.ms < math.inf:
            raise ConfigError(f"a budget's time must be a positive number of milliseconds, not {self.ms!r}")
        if self.action not in ACTIONS:
            raise bad_choice("budget action", self.action, ACTIONS)

    @classmethod
    def parse(cls, text: str) -> "Budget":
        """Read ``TIME[:ACTION]``, such as ``"5ms"`` or ``"0.1s:fail"``."""
        time, colon, action = (part.strip() for part in str(text).lower().partition(":"))
        if not (match := _TIME.fullmatch(time)):
            raise ConfigError(f"budget {text!r} needs a time with its unit (us, ms or s), as in '50ms' or '50ms:drop'")
        return cls(float(match[1]) * _MILLISECONDS[match[2]], action if colon else "warn")


def parse_budget(stage: str, value: Any) -> Budget:
    budget = value if isinstance(value, Budget) else Budget.parse(value)
    if budget.action == "drop" and (stage == "consumer" or stage not in STAGES):
        raise ConfigError(
            f"a {stage} budget cannot drop, as its frames are delivered already; use warn, degrade or fail"
        )
    return budget


def parse_budgets(budgets: Mapping[str, Any] | Iterable[str], *, own_stages: bool = True) -> dict[str, Budget]:
    """From ``{"total": "100ms:fail"}``, or from ``["total=100ms:fail"]``."""
    if not isinstance(budgets, Mapping):
        entries = [budgets] if isinstance(budgets, str) else list(budgets)
        for entry in entries:
            if not isinstance(entry, str) or "=" not in entry:
                raise ConfigError(f"budget {entry!r} must be written STAGE=TIME[:ACTION], as in 'total=100ms:drop'")
        budgets = {stage.strip(): value for stage, _, value in (entry.partition("=") for entry in entries)}
    for stage in budgets:  # Any other name may be meant for ``Pipeline.stage``, unless it is nearly one of ours.
        if stage not in STAGES and (
            not own_stages or difflib.get_close_matches(str(stage).lower(), STAGES, cutoff=0.75)
        ):
            raise bad_choice("budget stage", stage, STAGES)
    return {stage: parse_budget(stage, value) for stage, value in budgets.items()}
