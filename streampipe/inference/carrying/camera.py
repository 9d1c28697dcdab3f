"""One source's state with ``detect_every="auto"``."""

import math
from typing import NamedTuple

from streampipe.frame import Batch
from streampipe.inference.carrying.tracks import Tracks
from streampipe.inference.result import Result
from streampipe.motion.gate import Gate
from streampipe.motion.luma import Luma
from streampipe.runtime.state import Item, ModelCounts, SourceState

_MOST_LUMAS = 256  # Behind a very slow model, every other one is then left out.
_BUSY_SHARE, _BUSY_WEIGHT = 0.02, 7  # A picture with this share of its cells changed gets 1 + 7 times the calls.


class Offer(NamedTuple):
    """A frame that the model could see."""

    batch: Batch
    item: Item
    luma: Luma


class Camera:
    """The stage's lock is held around every call but ``result``, which uses only what the caller's thread owns."""

    def __init__(self, state: SourceState) -> None:
        self.state, self.began_s = state, -math.inf
        self.offer: Offer | None = None
        self.in_work: Offer | None = None
        self.answer: Tracks | None = None  # one that the caller has not taken yet
        self._counts = state.model = ModelCounts()
        self._gate, self._change = Gate(state.motion or 1), 1.0
        self._lumas: list[Luma] = []  # since the oldest frame that an answer may still be about
        self._cut_s, self._is_still = -math.inf, False
        self._tracks: Tracks | None = None

    def show(self, offer: Offer) -> None:
        luma = offer.luma
        if self._lumas and luma.is_cut_from(self._lumas[-1]):
            self._cut_s, self._tracks = luma.time_s, None
        if not (self.in_work or self.answer):
            self._lumas = []
        self._lumas = [*(self._lumas[::2] if len(self._lumas) >= _MOST_LUMAS else self._lumas), luma]
        self._change = self._gate.change(luma)
        self._is_still = bool(self.state.motion) and not self._change and not self._gate.is_due(luma)
        self.offer = None if self._is_still else offer

    def need(self, now_s: float) -> float:
        """Serving the highest gives each camera calls in proportion to its weight."""
        return (now_s - self.began_s) * (1 + _BUSY_WEIGHT * min(self._change / _BUSY_SHARE, 1) ** 0.5)

    def begin(self, now_s: float) -> Offer:
        assert self.offer is not None
        self.in_work, self.offer, self.began_s = self.offer, None, now_s
        self._gate.let_through()
        self._counts.calls += 1
        oldest = (self.answer or self.in_work).luma
        self._lumas = [luma for luma in self._lumas if luma.time_s >= oldest.time_s]
        return self.in_work

    def lumas_after(self, tracks: Tracks) -> list[Luma]:
        return [luma for luma in self._lumas if luma.time_s > tracks.luma.time_s]

    def take_answer(self) -> list[Luma]:
        """Returns the frames that the boxes have yet to be carried through. An answer about another scene is let go."""
        answer, self.answer = self.answer, None
        if answer and answer.seen_s >= self._cut_s:
            self._tracks = answer
            return self.lumas_after(answer)
        return [] if self._is_still else self._lumas[-1:]

    def result(self, missed: list[Luma], luma: Luma) -> Result:
        """It is empty until the model has answered about this scene."""
        counts, tracks = self._counts, self._tracks
        if tracks and tracks.seen_s == luma.time_s:
            counts.note_age(0)
            return tracks.found[:]
        counts.still += self._is_still
        counts.carried += not self._is_still
        if tracks is None:
            return Result(carried=True)
        for each in missed:
            tracks = self._tracks = tracks.followed(each)
        counts.note_age(luma.time_s - tracks.seen_s)
        return tracks.unchanged() if self._is_still and not self.in_work else tracks.result()
