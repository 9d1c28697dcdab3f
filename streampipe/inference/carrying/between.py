"""Results for the frames between two that the model saw, which only a file can wait for."""

import itertools

import numpy as np

from streampipe.inference.boxes import have_same_label, joined, overlaps, pairs_of
from streampipe.inference.carrying.tracks import Tracks
from streampipe.inference.result import Result
from streampipe.motion.luma import Luma

_SAME_OBJECT = 0.3  # IoU
_SAME_LABEL = 0.05  # is only added to it, as detectors waver between labels such as car and truck
_REACH = 0.75  # of the way to the other end, for an object that only one end has


class Stretch:
    """Objects are followed forwards. Where one is found again at the end, its drift is taken out along the way.

    Those that are new at the end are followed backwards.
    """

    def __init__(self, start: Tracks, lumas: list[Luma], end: Tracks) -> None:
        self._start, self._end, self._lumas = start, end, lumas
        *self._forward, self._arrived = itertools.accumulate([*lumas, end.luma], Tracks.followed, initial=start)
        del self._forward[0]
        rows, other_rows = np.arange(len(start.boxes)), np.arange(len(end.boxes))
        fits = overlaps(self._arrived.clipped, end.clipped)
        fits += _SAME_LABEL * have_same_label(start.found, rows, end.found, other_rows)
        self._rows, self._end_rows = np.array(pairs_of(fits, _SAME_OBJECT), int).reshape(-1, 2).T
        self._is_matched = np.isin(rows, self._rows)
        self._new = np.setdiff1d(other_rows, self._end_rows)

    def first_loss(self) -> int | None:
        """The first frame in which the flow of an object is lost that the end does not explain."""
        losses = (
            i
            for i, tracks in enumerate(self._forward)
            if (tracks.is_lost & ~self._start.is_lost & ~self._is_matched).any()
        )
        return next(losses, None)

    def results(self) -> list[Result]:
        start_s, end_s = self._start.luma.time_s, self._end.luma.time_s
        drift = self._end.clipped[self._end_rows] - self._arrived.clipped[self._rows]
        shares = [(luma.time_s - start_s) / (end_s - start_s) for luma in self._lumas]
        results = []
        for tracks, share in zip(self._forward, shares, strict=True):
            boxes = tracks.clipped
            boxes[self._rows] += share * drift
            results.append(tracks.result(boxes, self._is_matched | (~tracks.is_lost & (share <= _REACH))))
        tracks = Tracks(self._end.found[self._new], self._end.luma)
        for i in reversed(range(len(results))) if len(self._new) else ():
            if 1 - shares[i] <= _REACH:
                tracks = tracks.followed(self._lumas[i])
                results[i] = joined([results[i], tracks.result()])
        return results
