"""Finding out what a source is, from its first seconds."""

import time
from itertools import pairwise
from typing import Any

from streampipe.decode.container import Demuxer
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.pictures import MATRICES, storage_of
from streampipe.decode.timeline import Rate
from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.picture import Format
from streampipe.runtime.clock import Clock
from streampipe.runtime.cores import usable_cores
from streampipe.sources.camera.connection import decoder_threads
from streampipe.sources.file.gops import Gop
from streampipe.sources.file.planner import GopPlan, Planner
from streampipe.sources.file.strategy import choose_strategy

_MOST_FRAMES = 3000
_MOST_S = 4.0

# By (transpose, flip rows, flip columns): mirror left to right first if so, then turn clockwise by so many degrees.
_TURNS = {
    (False, False, False): (False, 0),
    (True, False, True): (False, 90),
    (False, True, True): (False, 180),
    (True, True, False): (False, 270),
    (False, False, True): (True, 0),
    (True, True, True): (True, 90),
    (False, True, False): (True, 180),
    (True, False, False): (True, 270),
}


def _picture_facts(form: Format, *, assumed: bool = False) -> dict[str, Any]:
    color, (mirrored, rotation) = form.color, _TURNS[form.orientation]
    return {
        "height": form.size[0],
        "width": form.size[1],
        "rotation": rotation,
        "mirrored": mirrored,
        "pixel_aspect": form.pixel_aspect,
        "interlaced": False,
        "color": {
            "matrix": color.matrix if color.model == "yuv" else None,
            "assumed": assumed and color.model == "yuv",
            "range": "full" if color.full_range else "limited",
            "bits": color.peak.bit_length() if color.peak > 1 else 32,
            "transfer": color.transfer,
        },
    }


def _first_plans(video: Demuxer, fps: float | None) -> tuple[list[GopPlan], bool]:
    """And whether that is all of them."""
    plans, frames, deadline_s = [], 0, time.monotonic() + _MOST_S
    read = video.read
    video.read = lambda: read() if time.monotonic() < deadline_s else None  # type: ignore[method-assign]
    for plan in Planner(video, fps).plans():
        plans.append(plan)
        if (frames := frames + len(plan.gop.shown)) >= _MOST_FRAMES:
            return plans, False
    return plans, time.monotonic() < deadline_s


def _first_frame(decoder: Decoder, gops: list[Gop], label: str) -> Decoded:
    for gop in gops:
        for coded in gop.packets:
            if frames := decoder.feed(coded.packet, gop.preamble):
                return frames[0]
    if frames := decoder.drain():
        return frames[0]
    raise SourceError(f"{label}: no frame of it could be decoded")


def _decoding(video: Demuxer, first: GopPlan, live: bool, options: Options) -> str:
    cores = options.workers or usable_cores()
    if live:
        threads = decoder_threads(video, cores)
        return "live: the newest frames win" + f", decoded on {threads} threads" * (threads > 1)
    paced_among = int(options.realtime)
    return str(choose_strategy(video, first, cores=cores, workers=cores, paced_among=paced_among, is_only_task=True))


def video_facts(video: Demuxer, live: bool, fps: float | None, options: Options) -> dict[str, Any]:
    video.use_parser()
    plans, is_whole = _first_plans(video, fps)
    gops = [plan.gop for plan in plans]
    decoder = Decoder(video.template, 1, options.color_matrix, Clock())
    decoded = _first_frame(decoder, gops, video.label)
    declared = video.stream.frames
    all_pts_s, rate = (
        [s.pts_s for gop in gops for s in gop.shown if s.pts_s is not None],
        Rate(video.declared_interval_s),
    )
    rate.measure(all_pts_s)
    gap = max(len(gop.shown) for gop in gops)
    converted = "" if storage_of(decoded.frame.format.name) else f"FFmpeg converts {decoded.frame.format.name}, then "
    return {
        "container": video.format,
        "codec": video.codec,
        "pixel_format": decoded.frame.format.name,
        **_picture_facts(
            decoder.picture(decoded).format,
            assumed=not options.color_matrix and decoded.frame.colorspace not in MATRICES,
        ),
        "interlaced": video.interlaced,
        "live": live,
        "frames": None if live else sum(len(gop.shown) for gop in gops) if is_whole else declared or None,
        "fps": round(1 / rate.mean_s, 3),
        "variable_rate": any(
            abs(after - before - rate.typical_s) > rate.typical_s / 4 for before, after in pairwise(all_pts_s)
        ),
        "keyframe_gap": {"frames": gap, "seconds": round(gap * rate.mean_s, 3)},
        "path": {
            "decode": _decoding(video, plans[0], live, options),
            "preprocess": "deinterlaced, then " * video.interlaced + converted + "the fused kernel",
        },
    }


def still_facts(form: Format, codec: str, frames: int, decoder: str) -> dict[str, Any]:
    path = {"decode": decoder, "preprocess": "the fused kernel"}
    return {"codec": codec, **_picture_facts(form), "live": False, "frames": frames, "path": path}
