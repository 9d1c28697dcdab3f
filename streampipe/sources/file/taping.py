"""A file's packets on a tape."""

import copy
import math
from collections.abc import Callable, Iterator

from streampipe.decode.container import Demuxer
from streampipe.sources.file.gops import Gop
from streampipe.sources.file.numbering import FrameCounter, Selection
from streampipe.sources.file.planner import Planner, decodable
from streampipe.sources.file.safety import Doubt, why_plain
from streampipe.sources.file.seeking import seek_to_start
from streampipe.sources.tape import SLACK_S, Take, Tape, Taped


def taped(tape: Tape, planner: Planner) -> Iterator[Gop]:
    """The planner's GOPs, each put on the tape as it passes."""
    return _taped(tape, decodable(planner.gops), copy.deepcopy(planner.counter))


def _taped(tape: Tape, gops: Iterator[Gop], counter: FrameCounter) -> Iterator[Gop]:
    template = None
    for gop in gops:
        is_first = gop.template is not template
        if is_first:
            if template:
                counter.timeline.restart()
            template = gop.template
            take = Take(template.codec, lambda _, own=template: own, gop.exact)  # type: ignore[misc]
        shown = [coded for coded in gop.shown if not (is_first and coded.info.leading)]
        times_s = {coded: counter.count(coded.pts_s)[1] for coded in shown}
        at_s = times_s[shown[0]] if shown else counter.timeline.last_s or 0.0
        offset_s = at_s - shown[0].pts_s if shown and shown[0].pts_s is not None else None
        for number, coded in enumerate(gop.packets):
            # Those that show no frame are needed all the same: a second field, or one that an edit list hides.
            at_s = times_s.get(coded, at_s if coded.pts_s is None or offset_s is None else coded.pts_s + offset_s)
            is_lost = coded.info.missing > 0 or (gop.after_loss and not number)
            tape.add(coded.packet, at_s, take, coded.info, gop.preamble, is_lost)
        yield gop
    tape.has_ended = True


class FileTape(Tape):
    """Reads the file a second time, as far as clips ask. So it has the packets that ``fps`` or the cache spared."""

    def __init__(self, open_video: Callable[[], Demuxer], pre_roll_s: float) -> None:
        super().__init__(pre_roll_s + SLACK_S)
        self._open_video = open_video
        self._video: Demuxer | None = open_video()
        self.codec = self._video.codec
        self._gops: Iterator[Gop] | None = None
        self._from_s = math.inf  # It has been read through from here.

    def start_for(self, start_s: float) -> int | None:
        if self._gops is None or start_s < max(self._from_s, self.newest_s - self._keep_s):
            self._read_from(start_s)
        while self.newest_s < start_s and self._read_gop():
            pass
        return super().start_for(start_s)

    def since(self, serial: int) -> list[Taped]:
        while not (packets := super().since(serial)) and self._read_gop():
            pass
        return packets

    def close(self) -> None:
        """It opens the file again if it is used again."""
        super().close()
        if self._video:
            self._video.close()
        self._video = self._gops = None
        self.newest_s, self.has_ended = -math.inf, False

    def _read_gop(self) -> bool:
        return next(self._gops or iter(()), None) is not None

    def _read_from(self, start_s: float, *, may_seek: bool = True) -> None:
        if self._gops or not may_seek:
            self.close()
        self._video, self._from_s = self._video or self._open_video(), start_s
        planner = Planner(self._video, Selection(start_s=start_s))
        try:
            if may_seek and not why_plain(self._video):
                seek_to_start(planner)
        except Doubt:
            return self._read_from(start_s, may_seek=False)
        self._gops = taped(self, planner)
