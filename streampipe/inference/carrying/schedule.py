"""Which of a source's frames the model sees, with ``detect_every=N`` and ``motion``."""

import enum

from streampipe.motion.gate import Gate
from streampipe.motion.luma import Luma


class Role(enum.Enum):
    SEEN = enum.auto()
    SEEN_AFTER_CUT = enum.auto()  # Nothing may be carried back from it.
    CARRIED = enum.auto()
    STILL = enum.auto()

    @property
    def is_seen(self) -> bool:
        return self in (Role.SEEN, Role.SEEN_AFTER_CUT)


class Schedule:
    """The frames by which a call comes early are owed, and paid back one at a time by later gaps."""

    def __init__(self, every: int, sensitivity: float) -> None:
        self.has_lost_flow = False  # set by whoever carries the boxes
        self._every, self._gate = every, Gate(sensitivity) if sensitivity else None
        self._before: Luma | None = None
        self._since, self._owed, self._was_still = every, 0, False

    def role_of(self, luma: Luma | None) -> Role:
        if luma is None:
            return Role.SEEN
        before, self._before = self._before, luma
        self._since += 1
        was_still, self._was_still = self._was_still, bool(self._gate and self._gate.is_still(luma))
        if self._was_still:
            return Role.STILL
        is_cut = self._every > 1 and (before is None or luma.is_cut_from(before))
        is_urgent = (self.has_lost_flow or was_still) and self._owed < self._every
        if not (is_cut or is_urgent or self._since >= self._every + (self._owed > 0)):
            return Role.CARRIED
        self._owed = min(max(self._owed + self._every - self._since, 0), 2 * self._every)
        self._since, self.has_lost_flow = 0, False
        if self._gate:
            self._gate.let_through()
        return Role.SEEN_AFTER_CUT if is_cut else Role.SEEN
