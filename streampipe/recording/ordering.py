"""Times for B-frames that came without a PTS, as in raw streams and AVI."""

import contextlib
from collections import deque
from typing import Any

import av

from streampipe.decode.container import CodecTemplate, new_packet
from streampipe.sources.tape import Taped

_MOST_HELD = 64


class DisplayOrder:
    """Only a decoder knows their order. The nth frame that it shows gets the nth packet's time."""

    def __init__(self, template: CodecTemplate) -> None:
        self._decoder = template.new_context()
        self._decoder.thread_count = 1
        self._held: deque[tuple[Taped, bytes]] = deque()
        self._times_s: deque[float] = deque()
        self._shown_s: dict[int, float] = {}
        self._has_shown = False

    def add(self, taped: Taped, data: bytes) -> list[tuple[Taped, bytes]]:
        """Returns the packets whose times are known by now, in decoding order."""
        self._held.append((taped, data))
        if taped.info.picture:
            self._times_s.append(taped.at_s)
        packet = new_packet(data)
        packet.pts = taped.serial
        return self._decode(packet, _MOST_HELD)

    def finish(self) -> list[tuple[Taped, bytes]]:
        return self._decode(None, 0)

    def _pass_over_leading(self) -> None:
        """The keyframe comes out late by the reorder depth. Any more packets by then are frames that gave nothing."""
        self._has_shown = True
        for _ in range(len(self._times_s) - 1 - self._decoder.reorder_depth):
            self._times_s.popleft()

    def _decode(self, packet: Any, most_held: int) -> list[tuple[Taped, bytes]]:
        with contextlib.suppress(av.error.FFmpegError):
            for frame in self._decoder.decode(packet):
                if not self._has_shown:
                    self._pass_over_leading()
                if self._times_s:
                    self._shown_s[frame.pts] = self._times_s.popleft()
        known = []
        while self._held and (self._held[0][0].serial in self._shown_s or len(self._held) > most_held):
            taped, data = self._held.popleft()
            if taped.serial in self._shown_s or not taped.info.picture:  # unlike an open GOP's leading frames
                known.append((taped._replace(at_s=self._shown_s.pop(taped.serial, taped.at_s)), data))
        return known
