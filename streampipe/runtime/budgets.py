"""Which budget applies to a stage and a source."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from streampipe.budget import STAGES, Budget
from streampipe.runtime.item import Track


class Limit(NamedTuple):
    seconds: float
    action: str


_NONE = Limit(math.inf, "warn")


class Budgets:
    """The user's budgets, and for paced and live sources a default ``warn`` on every other stage."""

    def __init__(self, explicit: Mapping[str, Budget], batch_size: int) -> None:
        self.explicit: dict[str, Limit] = {}
        self.batch_size = batch_size
        self.grid_frames, self.grid_s = 1, 0.0  # what one saved grid may span
        self.sharing = 1  # the sources that fill batches together
        for stage, budget in explicit.items():
            self.set(stage, budget)

    def set(self, stage: str, budget: Budget) -> None:
        self.explicit[stage] = Limit(budget.ms / 1000, budget.action)

    def limit(self, stage: str, track: Track) -> Limit:
        if stage in self.explicit:
            return self.explicit[stage]
        if not track.timed or stage not in STAGES:
            return _NONE
        if stage == "save":
            return Limit(max(max(self.batch_size, self.grid_frames) * track.interval_s, self.grid_s), "warn")
        return Limit(self._intervals(stage) * track.interval_s, "warn")

    def _intervals(self, stage: str) -> float:
        if stage == "total":
            return 2 + (self.batch_size - 1) / self.sharing
        if stage == "batch":  # Once each source has had its turn, waiting longer is waiting for a dead one.
            return math.ceil(self.batch_size / self.sharing)
        return self.batch_size if stage in ("transfer", "consumer") else 1

    def batch_wait_s(self, track: Track) -> float:
        """How long a batch may wait for more frames: a little under its budget, as timers fire late."""
        seconds = self.limit("batch", track).seconds
        if "batch" not in self.explicit and "total" in self.explicit and track.timed:
            total_s = self.explicit["total"].seconds
            seconds = min(seconds, max(total_s - track.interval_s, total_s / 2))
        return seconds - min(0.003, seconds / 5)
