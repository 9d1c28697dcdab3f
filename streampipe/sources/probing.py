"""Finding out what a source is, from its first seconds."""

import contextlib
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
from streampipe.sources.file.gops import Gop, read_gops
from streampipe.sources.file.numbering import Selection
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import Doubt, why_plain
from streampipe.sources.file.strategy import choose_strategy, one_decoder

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


def _first_gops(video: Demuxer) -> tuple[list[Gop], bool]:
    """And whether that is all of them."""
    gops, frames, deadline_s = [], 0, time.monotonic() + _MOST_S
    read = video.read
    video.read = lambda: read() if time.monotonic() < deadline_s else None  # type: ignore[method-assign]
    for gop in read_gops(video):
        gops.append(gop)
        if (frames := frames + len(gop.shown)) >= _MOST_FRAMES:
            return gops, False
    return gops, time.monotonic() < deadline_s


def _first_frame(decoder: Decoder, gops: list[Gop], label: str) -> Decoded:
    for gop in gops:
        for coded in gop.packets:
            if frames := decoder.feed(coded.packet, gop.preamble):
                return frames[0]
    if frames := decoder.drain():
        return frames[0]
    raise SourceError(f"{label}: no frame of it could be decoded")


def _decoding(video: Demuxer, live: bool, fps: float | None, options: Options) -> str:
    """By the code that a run uses, for the file's first GOP."""
    cores, paced_among = options.workers or usable_cores(), int(options.realtime)
    if live:
        threads = decoder_threads(video, cores)
        return "live: the newest frames win" + f", decoded on {threads} threads" * (threads > 1)
    if why := why_plain(video):
        return str(one_decoder(video, why, cores, paced_among))
    with contextlib.closing(video.open_again()) as again:
        try:
            first = next(Planner(again, Selection(fps)).plans())
        except Doubt as doubt:
            return str(one_decoder(video, str(doubt), cores, paced_among))
    return str(choose_strategy(video, first, cores=cores, workers=cores, paced_among=paced_among, is_only_task=True))


def video_facts(video: Demuxer, live: bool, fps: float | None, options: Options) -> dict[str, Any]:
    video.use_parser()
    gops, is_whole = _first_gops(video)
    decoder = Decoder(gops[0].template if gops else video.template, 1, options.color_matrix, Clock())
    decoded = _first_frame(decoder, gops, video.label)
    declared, streams = video.stream.frames, [stream.index for stream in video.container.streams.video]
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
        "video_stream": streams.index(video.stream.index),
        "video_streams": len(streams),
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
            "decode": _decoding(video, live, fps, options),
            "preprocess": "deinterlaced, then " * video.interlaced + converted + "the fused kernel",
        },
    }


def still_facts(form: Format, codec: str, frames: int, decoder: str) -> dict[str, Any]:
    path = {"decode": decoder, "preprocess": "the fused kernel"}
    return {"codec": codec, **_picture_facts(form), "live": False, "frames": frames, "path": path}
