"""Which packets and frames a source gives up when it is late or degraded."""

from streampipe.budgets.shedding import KEYFRAMES_ONLY, SKIP_NON_REFERENCE
from streampipe.decode.bitstream import PacketInfo
from streampipe.runtime.state import SourceState


class SkipPolicy:
    """Once a reference frame is skipped, so is the rest of its GOP."""

    def __init__(self, state: SourceState) -> None:
        self.skipping: str | None = None  # the reason
        self.has_keyframes = True  # False for a gradual refresh, of which no frame can be decoded alone
        self._state = state
        self._skipped_before_key: str | None = None
        self._decoded = 0

    def refuses(self, info: PacketInfo, late: str | None, hopeless: bool) -> str | None:
        """The reason not to decode this packet, if any.

        ``late`` is the reason to give if it is late; ``hopeless`` says that skipping is the only way to catch up.
        """
        level = self._state.shed_level
        if info.key:
            self._skipped_before_key, self.skipping = self.skipping, None
        if not self.skipping:
            if late and hopeless:
                self.skipping = late
            elif level >= KEYFRAMES_ONLY and self.has_keyframes and info.picture and not info.key:
                self.skipping = "degraded"
        if self.skipping or info.leading:
            return self.skipping or self._skipped_before_key
        if info.droppable:
            return late or ("degraded" if level >= SKIP_NON_REFERENCE and not info.key else None)
        return None

    def thins(self, info: PacketInfo) -> bool:
        """Whether the next decoded frame is one that the source's level gives up.

        It matters where all are keyframes, too.
        """
        level = self._state.shed_level
        self._decoded += 1
        decodes_all = level < KEYFRAMES_ONLY or not self.has_keyframes or (info.key and info.droppable)
        return decodes_all and self._decoded % 2**level != 0
