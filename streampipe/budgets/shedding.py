"""The ``degrade`` action: who gives up how much under overload, and when they get it back."""

from collections.abc import Callable

from streampipe.runtime.state import SourceState

LEVELS = ("full rate", "half rate", "quarter rate, skipping non-reference frames", "keyframes only")
SKIP_NON_REFERENCE, KEYFRAMES_ONLY = 2, 3

_WINDOW_S = 0.25
_SETTLE_S = 1.0  # for a backlog to drain before the next priority up has to give anything
_FIRST_CALM_S, _LONGEST_CALM_S = 2.0, 120.0
_ROOM = 0.6  # the share of its budget that the slowest frame may use, for a window to count as calm


class Shedder:
    """Judges a window of frames at a time.

    It sheds faster and faster while breaches go on, and gives back one step at a time after a calm spell.
    A step back that brings the breaches back doubles that spell, so the levels settle.
    """

    def __init__(self, on_step: Callable[[SourceState, str], None]) -> None:
        self.states: list[SourceState] = []
        self._on_step = on_step
        self._window_s: float | None = None
        self._breaches = self._frames = 0
        self._worst = 0.0
        self._stride = 1
        self._calm_needed_s = _FIRST_CALM_S
        self._calm_since_s = self._shed_s = self._restored_s = float("-inf")
        self._shed_priority = 0

    def observe(self, now_s: float, share: float) -> None:
        """``share`` is one frame's time over its ``degrade`` budget."""
        if self._window_s is None:
            self._window_s = self._calm_since_s = now_s
        self._frames += 1
        self._breaches += share > 1
        self._worst = max(self._worst, share)
        if now_s - self._window_s < _WINDOW_S:
            return
        if self._worst > _ROOM:
            self._calm_since_s = now_s
        if self._breaches >= min(2, self._frames):  # One late frame among many is a hiccup.
            self._shed(now_s)
        else:
            self._stride = 1
            if now_s - self._calm_since_s >= self._calm_needed_s:
                self._restore(now_s)
        self._window_s, self._breaches, self._frames, self._worst = now_s, 0, 0, 0.0

    def _shed(self, now_s: float) -> None:
        if now_s - self._restored_s < 2 * self._calm_needed_s:
            self._calm_needed_s, self._restored_s = min(2 * self._calm_needed_s, _LONGEST_CALM_S), float("-inf")
        for _ in range(self._stride):
            candidates = [state for state in self.states if state.shed_level < KEYFRAMES_ONLY]
            if not candidates:
                return
            state = min(candidates, key=lambda state: (state.priority, state.shed_level))
            if state.priority > self._shed_priority and now_s - self._shed_s < _SETTLE_S:
                break
            self._shed_s, self._shed_priority = now_s, state.priority
            if self._roughen(state.priority):
                return
            state.shed_level += 1
            self._on_step(state, "degraded")
        self._stride = min(2 * self._stride, len(self.states))

    def _roughen(self, priority: int) -> bool:
        """The first step costs no frame, so all of one priority take it together. False if none is left to."""
        states = [each for each in self.states if each.priority == priority and each.can_roughen and not each.is_rough]
        for state in states:
            state.is_rough = True
            self._on_step(state, "degraded")
        return bool(states)

    def _restore(self, now_s: float) -> None:
        if degraded := [state for state in self.states if state.shed_level or state.is_rough]:
            if self._restored_s > self._shed_s:  # The last step back held.
                self._calm_needed_s = max(self._calm_needed_s / 2, _FIRST_CALM_S)
            state = max(degraded, key=lambda state: (state.priority, state.shed_level))
            state.is_rough, state.shed_level = state.is_rough and state.shed_level > 0, max(state.shed_level - 1, 0)
            self._calm_since_s = self._restored_s = now_s
            self._on_step(state, "recovered")
