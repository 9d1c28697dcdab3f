"""Reading only the GOPs that hold wanted frames."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from streampipe.decode.container import Demuxer
from streampipe.sources.file.gops import Gop, read_gops
from streampipe.sources.file.listing import Listing
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import Doubt
from streampipe.sources.file.seeking import go_to_packet


class _GopFetcher:
    """Gives a file's GOPs by their numbers in its listing, and seeks only when it must."""

    def __init__(self, video: Demuxer, listing: Listing, read_already: list[Gop]) -> None:
        self._video, self._listing = video, listing
        self._read_already = {gop.packets[0].packet.pos: gop for gop in read_already}
        self._gops: Iterator[Gop] = iter(())
        self._next_number: int | None = None

    def fetch(self, number: int) -> Gop:
        listing, key = self._listing, self._listing.keys[number]
        if not (gop := self._read_already.pop(key.position, None)) or not self._is_as_listed(gop, number):
            if number != self._next_number:
                go_to_packet(self._video, key.position, key.stamp, key.preamble, is_exact=not listing.is_from_index)
                self._gops = read_gops(self._video)
            gop, self._next_number = next(self._gops, None), number + 1
        if gop is None or not self._is_as_listed(gop, number):
            raise Doubt("its index is wrong")
        gop.opens_file = number == 0
        return gop

    def _is_as_listed(self, gop: Gop, number: int) -> bool:
        keys, times_s = self._listing.keys, self._listing.times_s
        key, stop = keys[number], keys[number + 1].first if number + 1 < len(keys) else len(times_s)
        shown = [coded for coded in gop.shown if number or not coded.info.leading]
        return len(shown) == stop - key.first and (shown[0].pts_s or 0) + key.offset_s == times_s[key.first]


def gops_holding(wanted: Sequence[int], planner: Planner, listing: Listing) -> Iterator[Gop]:
    """``wanted`` rises. Each GOP that does not follow the last one says where it was ``jumped_to``."""
    return _jumping(wanted, _GopFetcher(planner.video, listing, planner.first_gops), listing)


def _jumping(wanted: Sequence[int], fetcher: _GopFetcher, listing: Listing) -> Iterator[Gop]:
    firsts, last_number = [key.first for key in listing.keys], None
    for number, indices in groupby(wanted, lambda index: bisect_right(firsts, index) - 1):
        gops = {number: fetcher.fetch(number)}
        leading = sum(coded.info.leading for coded in gops[number].shown)
        if number and last_number != number - 1 and next(indices) < firsts[number] + leading:
            gops = {number - 1: fetcher.fetch(number - 1)} | gops  # Leading frames refer to the GOP before.
        for own, gop in gops.items():
            if last_number != own - 1:
                gop.jumped_to = firsts[own], listing.keys[own].offset_s
            last_number = own
            yield gop
