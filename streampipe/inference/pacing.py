"""When the model should begin on a camera's frame, so that its answer is ready when the caller asks and no sooner."""

import math
from collections import deque

_RECENT = 5


class Pacing:
    """The caller is expected as soon as it has lately been, and the model to take as long as it lately has."""

    def __init__(self) -> None:
        self._away_s: deque[float] = deque(maxlen=_RECENT)
        self._model_s: deque[float] = deque(maxlen=_RECENT)

    @property
    def model_s(self) -> float:
        return max(self._model_s, default=0.0)

    @property
    def away_s(self) -> float:
        return min(self._away_s, default=0.0)

    def note_model(self, work_s: float) -> None:
        self._model_s.append(work_s)

    def note_caller(self, away_s: float) -> None:
        if away_s < math.inf:
            self._away_s.append(away_s)

    def start_s(self, next_hand_over_s: float, batches_ahead: int) -> float:
        """For a batch that will be handed over after ``batches_ahead`` others."""
        return next_hand_over_s + batches_ahead * self.away_s - self.model_s

    def is_stale(self, waited_s: float, interval_s: float) -> bool:
        """Whether the caller, who has paused, would do better to wait for an answer about a newer frame."""
        return waited_s > 2 * max(self.model_s + interval_s, self.away_s)
