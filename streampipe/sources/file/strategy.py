"""How a file is shared among decoding threads. ``run`` and ``probe`` both ask here."""

from typing import NamedTuple

from streampipe.batch.queues import READ_AHEAD_BYTES
from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer
from streampipe.sources.file.planner import GopPlan

SHORTEST_TASK = 8  # packets: below this, handing a task over costs more than it gains
_SPARE_FRAMES, _SPARE_PIXELS = 10, 20_000_000  # decoded ahead by a decoder that has the file to itself
_FEW_CORES, _LARGE_PIXELS = 4, 2560 * 1440
_MOST_FRAME_THREADS = 16  # FFmpeg's own limit


class Strategy(NamedTuple):
    why_not_split: str | None  # None if GOPs go to single-threaded decoders side by side
    threads: int  # of one decoder
    ahead: int  # frames that it may decode ahead of the caller

    def __str__(self) -> str:
        if self.why_not_split is None:
            return "split at keyframes among several decoders"
        decoder = "one decoder on the codec's threads" if self.threads > 1 else "one decoder"
        return f"{decoder}, as {self.why_not_split}"


def choose_strategy(
    video: Demuxer, plan: GopPlan, *, cores: int, workers: int, paced_among: int = 0, is_only_task: bool
) -> Strategy:
    """For the file from this GOP on. ``paced_among`` counts the sources that share the cores with a paced file."""
    is_large = video.pixels > _LARGE_PIXELS
    # A reason not to split, and whether it holds.
    reasons = {
        "there is one core": cores == 1,
        "it is paced": paced_among > 0,
        "there is one keyframe": is_only_task and plan.next_entry is None,
        "its keyframes are not safe to split at": plan.next_entry is EntryPoint.NONE
        or (plan.next_entry is not None and not video.bitstream.splittable),
        # Threads stay busy if each can hold two thirds of a GOP of 4:2:0 frames.
        "its keyframes are far apart": plan.wanted * video.pixels > READ_AHEAD_BYTES,
        # A few frame threads are then nearly as fast, in a fraction of the memory.
        "its pictures are large": is_large and workers <= _FEW_CORES and plan.wanted > _SPARE_FRAMES // 2,
    }
    why_not_split = next((reason for reason, holds in reasons.items() if holds), None)
    spare = min(max(_SPARE_PIXELS // max(video.pixels, 1), 2), _SPARE_FRAMES)
    if why_not_split is None or cores == 1:
        threads, ahead = 1, max(plan.wanted, SHORTEST_TASK) + spare // 2
    elif paced_among:
        threads, ahead = max(cores // paced_among, 1), max(spare, 4)
    else:  # Frame threads often wait for each other, so it takes more of them than cores to fill the cores.
        threads, ahead = cores + (1 if is_large else 3), spare
    return Strategy(why_not_split, min(threads, _MOST_FRAME_THREADS), ahead)
