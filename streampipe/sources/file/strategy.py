"""How a file is shared among decoding threads. ``run`` and ``probe`` both ask here."""

from typing import NamedTuple

from streampipe.batch.queues import READ_AHEAD_BYTES
from streampipe.decode.container import Demuxer
from streampipe.sources.file.planner import GopPlan

SHORTEST_TASK = 8  # packets: below this, handing a task over costs more than it gains
_SPARE_FRAMES, _SPARE_PIXELS = 10, 20_000_000  # decoded ahead by a decoder that has the file to itself
_SPARSE_TASKS, _SPARSE_PIXELS = 8, 60_000_000
_FEW_CORES, _LARGE_PIXELS = 4, 2560 * 1440
_MOST_DECODED_AGAIN = 4  # read-aheads of planes, to give one picture whose tensor was made early
_GOPS_EACH = 3  # With fewer long GOPs for each decoder, one works alone for too much of the time.
_MOST_FRAME_THREADS = 16  # FFmpeg's own limit


class Strategy(NamedTuple):
    why_not_split: str | None  # None if GOPs go to single-threaded decoders side by side
    threads: int  # of one decoder
    ahead: int  # frames that it may decode ahead of the caller
    is_early: bool = False  # It makes the tensors too, which then wait in place of the planes.

    def __str__(self) -> str:
        if self.why_not_split is None:
            return "split at keyframes among several decoders"
        decoder = "one decoder on the codec's threads" if self.threads > 1 else "one decoder"
        return f"{decoder}, as {self.why_not_split}"


def _spare_frames(video: Demuxer) -> int:
    return min(max(_SPARE_PIXELS // max(video.pixels, 1), 2), _SPARE_FRAMES)


def one_decoder(video: Demuxer, why: str, cores: int, paced_among: int) -> Strategy:
    """``paced_among`` counts the sources that share the cores with a paced file."""
    if cores == 1:
        threads, ahead = 1, SHORTEST_TASK + _spare_frames(video)
    elif paced_among:
        threads, ahead = max(cores // paced_among, 1), max(_spare_frames(video), 4)
    else:  # Frame threads often wait for each other, so it takes more of them than cores to fill the cores.
        threads, ahead = cores + (1 if video.pixels > _LARGE_PIXELS else 3), _spare_frames(video)
    return Strategy(why, min(threads, _MOST_FRAME_THREADS), ahead)


def choose_strategy(
    video: Demuxer,
    plan: GopPlan,
    *,
    cores: int,
    workers: int,
    paced_among: int,
    is_only_task: bool,
    tensor_bytes: int,
    for_clips: bool,
    reach: int = 1,
) -> Strategy:
    """For a file that is being planned, from this GOP on. ``tensor_bytes`` is 0 unless tensors may be made early."""
    # Decoders stay busy if each can hold two thirds of a GOP. On a few cores, that is no faster than frame threads.
    room = READ_AHEAD_BYTES * reach / max(plan.wanted, 1) * (1 if workers <= _FEW_CORES and reach == 1 else 1.5)
    is_early = 0 < tensor_bytes <= room and video.plane_bytes <= _MOST_DECODED_AGAIN * room
    has_gops_to_share = not 0 < video.stream.frames < _GOPS_EACH * workers * plan.wanted  # 0 if the file does not say
    is_large = video.pixels > _LARGE_PIXELS and workers <= _FEW_CORES
    # A reason not to split, and whether it holds.
    reasons = {
        "there is one core": workers == 1 and cores == 1,
        "it is paced": paced_among > 0,
        "there is one keyframe": is_only_task and plan.is_last,
        "its keyframes are far apart": video.plane_bytes > room and not (is_early and has_gops_to_share),
        # A few frame threads are then nearly as fast, in a fraction of the memory.
        "its pictures are large": is_large and plan.wanted > _SPARE_FRAMES // 2,
    }
    if why := next((reason for reason, holds in reasons.items() if holds), None):
        strategy = one_decoder(video, why, cores, paced_among)
        # What frame threads made is in another core's cache. It pays all the same not to hold a whole clip's planes.
        return strategy._replace(is_early=is_early and (strategy.threads == 1 or for_clips))
    ahead = max(plan.wanted, SHORTEST_TASK) + _spare_frames(video) // 2
    # Tasks that pick a few frames differ much in length, so several must fit behind a long one.
    if plan.wanted < len(plan.gop.shown):
        ahead = max(ahead, min(_SPARSE_TASKS * max(plan.wanted, SHORTEST_TASK), _SPARSE_PIXELS // max(video.pixels, 1)))
    return Strategy(None, 1, ahead, is_early)
