"""Finding out what a source is, from its first seconds."""

import contextlib
import threading
import time
from itertools import pairwise
from typing import Any

from streampipe.decode.container import Demuxer
from streampipe.decode.decoder import Decoded, Decoder
from streampipe.decode.network import Network
from streampipe.decode.pictures import MATRICES, storage_of
from streampipe.decode.timeline import Rate
from streampipe.errors import SourceError
from streampipe.options.pipeline import Options
from streampipe.picture import Format
from streampipe.runtime.clock import Clock
from streampipe.runtime.cores import usable_cores
from streampipe.sources.camera.decoding import decoder_threads
from streampipe.sources.camera.opening import Opener
from streampipe.sources.camera.stream import LiveStream
from streampipe.sources.file.gops import Gop, read_gops
from streampipe.sources.file.numbering import Selection
from streampipe.sources.file.planner import Planner
from streampipe.sources.file.safety import Doubt, why_plain
from streampipe.sources.file.strategy import choose_strategy, one_decoder
from streampipe.sources.images import ImageSource
from streampipe.sources.video import VideoSource

_MOST_FRAMES = 3000
_MOST_S = 4.0
_FRAMES_WITHOUT_KEYFRAME = 100

Facts = dict[str, Any]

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


def _picture_facts(form: Format, *, assumed: bool = False) -> Facts:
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


def _decoding(video: Demuxer, fps: float | None, options: Options) -> str:
    """By the code that a run uses, for the file's first GOP."""
    cores, paced_among = options.workers or usable_cores(), int(options.realtime)
    if why := why_plain(video):
        return str(one_decoder(video, why, cores, paced_among))
    with contextlib.closing(video.open_again()) as again:
        try:
            first = next(Planner(again, Selection(fps)).plans())
        except Doubt as doubt:
            return str(one_decoder(video, str(doubt), cores, paced_among))
    # Frames are taken to wait as planes, as they do with a model or an output.
    settings = {"cores": cores, "workers": cores, "paced_among": paced_among}
    return str(choose_strategy(video, first, is_only_task=True, tensor_bytes=0, for_clips=False, **settings))


def _coded_facts(decoder: Decoder, decoded: Decoded, is_interlaced: bool, decoding: str, options: Options) -> Facts:
    frame = decoded.frame
    converted = "" if storage_of(frame.format.name) else f"FFmpeg converts {frame.format.name}, then "
    assumed = not options.color_matrix and frame.colorspace not in MATRICES
    return {
        "codec": decoder.template.codec,
        "pixel_format": frame.format.name,
        **_picture_facts(decoder.picture(decoded).format, assumed=assumed),
        "interlaced": is_interlaced,
        "path": {
            "decode": decoding,
            "preprocess": "deinterlaced, then " * is_interlaced + converted + "the fused kernel",
        },
    }


def _rate_facts(times_s: list[float], declared_interval_s: float, gop_frames: int) -> Facts:
    (rate := Rate(declared_interval_s)).measure(times_s)
    steps_s = [after - before for before, after in pairwise(times_s)]
    return {
        "fps": round(1 / rate.mean_s, 3),
        "variable_rate": any(abs(step_s - rate.typical_s) > rate.typical_s / 4 for step_s in steps_s),
        "keyframe_gap": {"frames": gop_frames, "seconds": round(gop_frames * rate.mean_s, 3)},
    }


def _file_facts(video: Demuxer, fps: float | None, options: Options) -> Facts:
    gops, is_whole = _first_gops(video)
    decoder = Decoder(gops[0].template if gops else video.template, 1, options.color_matrix, Clock())
    decoded = _first_frame(decoder, gops, video.label)
    streams, hls = [stream.index for stream in video.container.streams.video], video.origin.hls
    times_s = [shown.pts_s for gop in gops for shown in gop.shown if shown.pts_s is not None]
    return {
        "container": video.format,
        "video_stream": hls.variant if hls and hls.variants else streams.index(video.stream.index),
        "video_streams": (hls and hls.variants) or len(streams),
        "live": False,
        "frames": sum(len(gop.shown) for gop in gops) if is_whole else video.stream.frames or None,
        **_rate_facts(times_s, video.declared_interval_s, max(len(gop.shown) for gop in gops)),
        **_coded_facts(decoder, decoded, video.interlaced, _decoding(video, fps, options), options),
    }


def _camera_facts(stream: LiveStream, network: Network, options: Options) -> Facts:
    """From its first picture, whole or not, and the frames of a few seconds."""
    decoder, decoded, interval_s = None, None, 0.0
    times_s: list[float] = []
    gops, deadline_s = [0], time.monotonic() + _MOST_S
    with contextlib.suppress(ConnectionAbortedError):
        for arrival in stream.arrivals():
            network.check()
            info = stream.bitstream.classify(arrival.packet)
            times_s += [arrival.arrival_s if arrival.pts_s is None else arrival.pts_s] * info.picture
            gops[-1:] = [gops[-1], 1] if info.key else [gops[-1] + info.picture]
            if decoder is None and (info.key or len(times_s) > _FRAMES_WITHOUT_KEYFRAME):
                template, _, interval_s = stream.describe(stream.preamble() + bytes(arrival.packet))
                decoder = Decoder(template, 1, options.color_matrix, Clock(), shows_all=True)
            if decoder and not decoded:
                decoded = next(iter(decoder.feed(arrival.packet, stream.preamble())), None)
            if decoded and len(times_s) > 2 and time.monotonic() > deadline_s:
                break
    if not (decoder and decoded):
        raise SourceError(f"{stream.label}: " + ("no frame of it could be decoded" if times_s else "it sent no video"))
    rates = _rate_facts(sorted(times_s), interval_s, max(gops))
    pixels = decoded.frame.height * decoded.frame.width
    threads = decoder_threads(pixels, 1 / rates["fps"], options.workers or usable_cores())
    decoding = "live: the newest frames win" + f", decoded on {threads} threads" * (threads > 1)
    facts = {"container": stream.format, "reader": stream.reader, "live": True, "frames": None, **rates}
    return facts | _coded_facts(decoder, decoded, stream.bitstream.interlaced, decoding, options)


def probe_video(source: VideoSource, options: Options) -> Facts:
    network = source.new_network(options)
    network.timeout_s = options.connect_timeout or network.timeout_s
    if isinstance(opened := Opener(source, Clock()).open(network), ImageSource):
        return opened.probe(options)
    with contextlib.closing(opened):
        if isinstance(opened, Demuxer):
            return _file_facts(opened, source.settings.fps, options)
        (give_up := threading.Timer(_MOST_S + 2 * network.timeout_s, network.abort)).start()
        try:
            return source.explained(lambda: _camera_facts(opened, network, options))
        finally:
            give_up.cancel()


def still_facts(form: Format, codec: str, frames: int, decoder: str) -> Facts:
    path = {"decode": decoder, "preprocess": "the fused kernel"}
    return {"codec": codec, **_picture_facts(form), "live": False, "frames": frames, "path": path}
