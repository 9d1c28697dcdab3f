"""Finding out what a source is, from its first seconds."""

import time
from itertools import pairwise
from typing import Any

from streampipe.decode.bitstream import EntryPoint
from streampipe.decode.container import Demuxer, open_video
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.images import read_image
from streampipe.decode.pictures import MATRICES, storage_of
from streampipe.decode.timeline import Rate
from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.picture import Format
from streampipe.runtime.clock import Clock
from streampipe.sources import pipes
from streampipe.sources.file.gops import Gop, read_gops
from streampipe.sources.file.workers import fits_ahead
from streampipe.sources.packs import stored_picture
from streampipe.sources.resolve import ResolvedSource
from streampipe.storage.pack_format import PackReader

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


def _decoding(video: Demuxer, gops: list[Gop], live: bool) -> str:
    if live:
        return "live: the newest frames win"
    if len(gops) == 1:
        return "one decoder on the codec's threads, as there is one keyframe"
    if not video.bitstream.splittable or all(gop.entry is EntryPoint.NONE for gop in gops[1:]):
        return "one decoder on the codec's threads, as its keyframes are not safe to split at"
    if not fits_ahead(len(gops[0].shown), video.pixels):
        return "one decoder on the codec's threads, as its keyframes are far apart"
    return "split at keyframes among several decoders"


def _video_facts(entry: ResolvedSource, options: Options) -> dict[str, Any]:
    video = open_video(entry, pipes.open_pipe(entry) if entry.is_pipe else None)
    try:
        live = entry.kind == "camera" or (entry.kind == "stream" and pipes.is_live(video, None, Clock()))
        video.use_parser()
        gops, is_whole = _first_gops(video)
        decoder = Decoder(video.template, 1, options.color_matrix, Clock())
        decoded = _first_frame(decoder, gops, entry.label)
        declared = video.stream.frames
    finally:
        video.close()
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
            "decode": _decoding(video, gops, live),
            "preprocess": "deinterlaced, then " * video.interlaced + converted + "the fused kernel",
        },
    }


def examine(entry: ResolvedSource, options: Options) -> dict[str, Any]:
    entry.check_found()
    if entry.kind == "images":
        picture, decode = read_image(entry.images[0])
        form, frames, codec = picture.format, len(entry.images), entry.images[0].suffix[1:].lower()
    elif entry.kind == "pack":
        reader = PackReader(entry.location)
        rows = reader.rows[reader.rows["source"] == entry.number]
        form, frames = stored_picture(reader.frame(rows[0]["offset"], rows[0]["shape"].tolist())).format, len(rows)
        codec, decode = "pack", "memory-mapped"
    else:
        return {"source": entry.name, **_video_facts(entry, options)}
    path = {"decode": decode, "preprocess": "the fused kernel"}
    return {"source": entry.name, "codec": codec, **_picture_facts(form), "live": False, "frames": frames, "path": path}
