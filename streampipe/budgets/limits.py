"""Latency budgets: as users write them, and which one applies to a stage and a source."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from streampipe.errors import ConfigError, bad_choice
from streampipe.runtime.state import SourceState

STAGES = ("decode", "preprocess", "batch", "transfer", "model", "consumer", "save", "total")
NO_LOSS = ("sampled", "still", "unclipped", "stopped")  # the reasons for dropped frames that nobody wanted
STAGES_WITHOUT_MODEL = tuple(stage for stage in STAGES if stage != "model")  # Users may then time a ``model`` step.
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


def check_after_delivery(stage: str, budget: Budget) -> Budget:
    if budget.action == "drop":
        raise ConfigError(
            f"a {stage} budget cannot drop, as its frames are delivered already; use warn, degrade or fail"
        )
    return budget


def parse_budget(stage: str, value: Any) -> Budget:
    budget = value if isinstance(value, Budget) else Budget.parse(value)
    return check_after_delivery(stage, budget) if stage == "consumer" or stage not in STAGES else budget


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
            not own_stages or difflib.get_close_matches(str(stage).lower(), STAGES_WITHOUT_MODEL, cutoff=0.75)
        ):
            raise bad_choice("budget stage", stage, STAGES)
    return {stage: parse_budget(stage, value) for stage, value in budgets.items()}


class Limit(NamedTuple):
    seconds: float
    action: str


_NONE = Limit(math.inf, "warn")


class Limits:
    """The user's budgets, and for paced and live sources a default ``warn`` on every other stage."""

    def __init__(
        self, explicit: Mapping[str, Budget], batch_size: int, model_workers: int = 0, detect_every: int | str = 1
    ) -> None:
        self.explicit: dict[str, Limit] = {}
        self.batch_size, self.model_workers = batch_size, model_workers
        self.detect_every = detect_every if isinstance(detect_every, int) else 0  # 0 if no frame waits for the model
        self.stages = STAGES if model_workers else STAGES_WITHOUT_MODEL
        self.model_s = 0.0  # what a frame must keep in hand for the model, to meet its total budget
        self.grid_frames, self.grid_s = 1, 0.0  # what one saved grid may span
        self.hop = 1  # frames from one clip to the next
        self.sharing = 1  # the sources that fill batches together
        for stage, budget in explicit.items():
            self.set(stage, budget)

    @property
    def waits_for_model(self) -> bool:
        return bool(self.model_workers and self.detect_every)

    def set(self, stage: str, budget: Budget) -> None:
        self.explicit[stage] = Limit(budget.ms / 1000, budget.action)

    def limit(self, stage: str, state: SourceState) -> Limit:
        if stage in self.explicit:
            return self.explicit[stage]
        if not state.timed or stage not in self.stages or (stage == "model" and not self.detect_every):
            return _NONE
        if stage == "save":
            return Limit(max(max(self.batch_size, self.grid_frames) * state.interval_s, self.grid_s), "warn")
        return Limit(self._intervals(stage) * state.interval_s * (1 if stage == "decode" else self.hop), "warn")

    def _intervals(self, stage: str) -> float:
        if stage == "total":
            return 2 + (self.batch_size - 1) / self.sharing + self._intervals("model")
        if stage == "model":  # Any slower, and its workers together fall behind one source.
            return max(self.batch_size, self.detect_every) * self.model_workers * bool(self.detect_every)
        if stage == "batch":  # Once each source has had its turn, waiting longer is waiting for a dead one.
            return math.ceil(self.batch_size / self.sharing)
        return self.batch_size if stage in ("transfer", "consumer") else 1

    def before_decoding_s(self, action: str | None = None) -> list[float]:
        """The user's budgets that a packet can run out of while it waits for its decoder."""
        limits = [self.explicit[stage] for stage in ("decode", "total") if stage in self.explicit]
        return [limit.seconds for limit in limits if action in (None, limit.action)]

    def batch_wait_s(self, state: SourceState) -> float:
        """How long a batch may wait for more frames: a little under its budget, as timers fire late."""
        seconds = self.limit("batch", state).seconds
        if "batch" not in self.explicit and "total" in self.explicit and state.timed:
            total_s = self.explicit["total"].seconds
            total_s = max(total_s - self.model_s, total_s / 4)
            seconds = min(seconds, max(total_s - state.interval_s, total_s / 2))
        return seconds - min(0.003, seconds / 5)
