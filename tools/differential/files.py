"""Draws a video file: a codec, a container, a GOP structure, a pixel format, and what happened to it later."""

import functools
import re
import struct
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import av
import numpy as np

from tools.clips import numbered, write_clip

SIZE = 96, 128
_OWN_SIZES = {
    "h261": (144, 176),
    "dvvideo": (576, 720),
    "dnxhd": (120, 256),
    "avui": (576, 720),
    "roqvideo": (128, 128),
}
_OWN_OPTIONS = {
    "libsvtav1": {"preset": "12"},
    "libaom-av1": {"cpu-used": "8"},
    "librav1e": {"speed": "10"},
    "dnxhd": {"profile": "dnxhr_lb"},
}
_HARDWARE = re.compile(r"nvenc|qsv|vaapi|v4l2m2m|omx|amf|vulkan|wrapped|vnull|a64|xface|webp")
_USUAL = ["libx264"] * 8 + ["libx265"] * 4 + ["libvpx-vp9", "libsvtav1", "libvpx", "libxvid", "mpeg4", "mpeg2video"]
_USUAL += ["mjpeg", "rawvideo", "libsvtav1", "libsvtav1"]
_COMMON_MUXERS = ["mp4", "mp4", "mov", "matroska", "matroska", "mpegts", "mpegts", "avi", "avi", "flv", "webm", "nut"]
_MUXERS = [
    *_COMMON_MUXERS,
    "3gp",
    "asf",
    "ogg",
    "ivf",
    "mxf",
    "vob",
    "mpeg",
    "rm",
    "swf",
    "wtv",
    "ismv",
    "smjpeg",
    "hls",
]
_RAW = {
    "libx264": "h264", "libx265": "hevc", "libsvtav1": "obu", "mpeg4": "m4v", "libxvid": "m4v", "mjpeg": "mjpeg",
    "mpeg1video": "mpeg1video", "mpeg2video": "mpeg2video", "h261": "h261", "h263": "h263", "dvvideo": "dv",
    "dnxhd": "dnxhd", "vc2": "dirac", "gif": "gif", "rawvideo": "yuv4mpegpipe", "roqvideo": "roq", "png": "image2pipe",
}  # fmt: skip
_SUFFIXES = {"matroska": "mkv", "mpegts": "ts", "hls": "m3u8", "yuv4mpegpipe": "y4m", "mpeg": "mpg", "dirac": "drc"}
_X264 = [
    "bframes=0", "bframes=0:cabac=0:ref=1", "bframes=3:b-adapt=0", "bframes=3:b-adapt=0", "bframes=8:b-adapt=0",
    "bframes=2:b-adapt=0:b-pyramid=none", "open-gop=1:bframes=3:b-adapt=0", "intra-refresh=1:bframes=0",
    "bframes=2:slices=3", "bframes=2:scenecut=100:min-keyint=5", "interlaced=1:tff=1",
]  # fmt: skip
_X265 = [
    "b-adapt=0", "b-adapt=0", "open-gop=0:b-adapt=0", "bframes=0:open-gop=0", "open-gop=0:radl=2", "temporal-layers=1",
    "intra-refresh=1:bframes=0",
]  # fmt: skip


class Unusable(Exception):
    """These choices do not make a file."""


@dataclass
class Sample:
    path: Path
    story: list[str] = field(default_factory=list)  # how it was made
    parts: list[Path] = field(default_factory=list)  # if the ffmpeg program can read it only in parts
    is_interlaced: bool = False
    may_be_damaged: bool = False
    frames_in_edits: int = 0
    is_stamped_in_decoding_order: bool = False  # It has B-frames, and was copied from a format without PTS.


def ffmpeg(*arguments, data=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    try:
        done = subprocess.run(command, input=data or b"", capture_output=True, timeout=20)
    except subprocess.TimeoutExpired:
        raise Unusable from None
    if done.returncode:
        raise Unusable(done.stderr.decode(errors="replace")[-200:])
    return done.stdout.decode(errors="replace")


@functools.cache
def _program_encoders():
    names = re.findall(r"^ V\S{5} (\w\S*)", ffmpeg("-encoders"), re.MULTILINE)
    return [name for name in names if not _HARDWARE.search(name) and name != "libsvtav1"]  # Debian's can hang.


@functools.cache
def _pyav_encoders():
    def encodes_video(name):
        try:
            return av.Codec(name, "w").type == "video"
        except ValueError:
            return False

    return sorted(name for name in av.codecs_available if encodes_video(name) and not _HARDWARE.search(name))


@functools.cache
def _pixel_formats(codec, by_pyav):
    if by_pyav:
        formats = [each.name for each in av.Codec(codec, "w").video_formats or ()]
    else:
        formats = re.search(r"(?:pixel formats: (.*))|$", ffmpeg("-h", f"encoder={codec}"))[1]
        formats = formats.split() if formats else []
    anything = ["yuv420p", "pal8", "rgba", "gray16be", "rgb48be", "bgr24", "yuyv422", "yuva420p", "rgb565le", "gray"]
    return [name for name in formats if not re.search("xyz|bayer|mono|f32|f16", name)] or anything


@functools.cache
def _pictures(size):
    return [numbered(number, *size) for number in range(260 if size[0] < 200 else 12)]


def _encoder_options(draws, codec, gop):
    options = {"g": str(gop)}
    if codec == "libx264":
        options |= {"preset": "veryfast", "x264-params": f"scenecut=0:{draws.choice(_X264)}"}
    elif codec == "libx265":
        own = f"log-level=none:pools=none:keyint={gop}:min-keyint={gop}:scenecut=0:bframes=3:{draws.choice(_X265)}"
        options |= {"preset": "ultrafast", "x265-params": own}
    elif codec in ("mpeg4", "libxvid", "mpeg2video", "mpeg1video"):
        options |= {"bf": draws.choice("022"), "b": "1M"}
    elif codec.startswith("libvpx"):
        options |= {"cpu-used": "8", "b": "300k", "auto-alt-ref": draws.choice("01"), "lag-in-frames": "16"}
    return options | _OWN_OPTIONS.get(codec, {})


class _Recipe:
    """How to encode. Making it twice gives two recordings from one camera."""

    def __init__(self, draws):
        self.by_pyav = draws.random() < 0.3
        available = _pyav_encoders() if self.by_pyav else _program_encoders()
        is_usual = draws.random() < 0.6
        self.codec = draws.choice([name for name in _USUAL if name in available] if is_usual else available)
        formats = _pixel_formats(self.codec, self.by_pyav)
        self.pix_fmt = formats[0] if draws.random() < (0.75 if is_usual else 0.4) else draws.choice(formats)
        self.muxer = draws.choice(_COMMON_MUXERS if draws.random() < 0.75 else _MUXERS)
        self.muxer = _RAW[self.codec] if self.codec in _RAW and draws.random() < 0.15 else self.muxer
        self.muxer = (
            draws.choice(["avi", "mov", "matroska", "nut"]) if not is_usual and draws.random() < 0.7 else self.muxer
        )
        self.options = _encoder_options(draws, self.codec, draws.choice([1, 7, 12, 12, 25, 25, 40, 300]))
        self.rate = draws.choice([25, 25, 30, 10])
        self.pictures = _pictures(_OWN_SIZES.get(self.codec, SIZE))
        is_quick = is_usual and self.codec != "libsvtav1"
        self.pictures = self.pictures[: draws.choice([1, 2, 30, 90, 130, 200, 260] if is_quick else [3, 30, 70])]
        self.has_pauses = draws.random() < 0.2 and self.muxer not in _RAW.values()

    def __str__(self):
        own = {name: value for name, value in vars(self).items() if name != "pictures"}
        return f"{len(self.pictures)} frames, {own}"

    def encode(self, stem, muxer_options=None):
        path = stem.with_suffix("." + _SUFFIXES.get(self.muxer, self.muxer))
        muxer_options = (muxer_options or {}) | ({"hls_playlist_type": "vod"} if self.muxer == "hls" else {})
        if self.by_pyav:
            frames = np.arange(len(self.pictures))
            times_s = (frames + frames // 17 + 20 * (frames > 40)) / self.rate if self.has_pauses else None
            settings = {"pix_fmt": self.pix_fmt, "format": self.muxer, "muxer": muxer_options, "times_s": times_s}
            try:
                return write_clip(
                    path, self.pictures, codec=self.codec, rate=self.rate, options=self.options, **settings
                )
            except (av.error.FFmpegError, ValueError, OSError) as error:
                raise Unusable(error) from None
        height, width = self.pictures[0].shape[:2]
        source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", self.rate, "-i", "-"
        pauses = ("-vf", f"setpts=(N+floor(N/17)+20*gt(N\\,40))/{self.rate}/TB", "-fps_mode", "vfr") * self.has_pauses
        flags = [word for name, value in self.options.items() for word in (f"-{name}:v", value)]
        flags += [word for name, value in muxer_options.items() for word in (f"-{name}", value)]
        codec = "-c:v", self.codec, "-pix_fmt", self.pix_fmt, "-strict", "experimental", "-threads", 1
        ffmpeg(*source, *pauses, *codec, *flags, "-f", self.muxer, path, data=np.stack(self.pictures).tobytes())
        return path


# What happens to files later. Each takes the sample and changes it, or raises Unusable.


def _copied(sample, before=(), after=(), suffix=None):
    path = sample.path.with_name("x" + sample.path.name).with_suffix(suffix or sample.path.suffix)
    if path.suffix == ".m3u8":
        raise Unusable
    ffmpeg(*before, "-i", sample.path, *after, "-c:v", "copy", path)
    sample.path = path


def _trimmed(draws, sample, recipe):
    length_s = len(recipe.pictures) / recipe.rate
    cut = "-ss", f"{draws.uniform(0, length_s * 0.6):.3f}"
    end = ("-t", f"{draws.uniform(0.3, 0.9) * length_s:.3f}") * (draws.random() < 0.4)
    _copied(sample, *((cut, end) if draws.random() < 0.7 else ((), cut + end)))
    sample.story.append(f"{cut} {end}")
    sample.may_be_damaged = sample.path.suffix not in (".mp4", ".mov", ".mkv", ".ts", ".webm")


def _remuxed(draws, sample, recipe):
    _copied(sample, suffix=draws.choice([".mp4", ".mkv", ".ts", ".avi", ".mov", ".flv"]))


def _fragmented(draws, sample, recipe):
    _copied(sample, after=("-movflags", draws.choice(["frag_keyframe+empty_moov", "faststart"])), suffix=".mp4")


def _given_sound(draws, sample, recipe):
    _copied(sample, after=("-f", "lavfi", "-i", f"sine=d={draws.uniform(1, 12):.1f}"))


def _timestamps_repeated(draws, sample, recipe):
    if recipe.options.get("bf", "0") != "0" or re.search("bframes=[1-9]", str(recipe.options)):
        raise Unusable
    _copied(sample, suffix=".mkv")  # for a known time base
    _copied(sample, after=("-bsf:v", "setts=ts=TS-mod(TS\\,160)"))


def _concatenated(draws, sample, recipe):
    (listing := sample.path.with_name("list.txt")).write_text(f"file '{sample.path.name}'\n" * 2)
    sample.path, suffix = listing, sample.path.suffix
    _copied(sample, before=("-f", "concat"), suffix=suffix)


def _joined_end_to_end(draws, sample, recipe):
    if recipe.muxer not in ("mpegts", "h264", "hevc", "mpeg2video", "mjpeg"):
        raise Unusable
    parts = [sample.path, sample.path]
    if recipe.muxer == "mpegts" and draws.random() < 0.5:
        other = recipe.encode(sample.path.with_name("other"), {"mpegts_start_pid": "300", "mpegts_service_id": "7"})
        parts = sample.parts = [sample.path, other, sample.path][: draws.choice([2, 3])]
    elif recipe.has_pauses or len(recipe.pictures) / recipe.rate <= 0.3:  # The second part has no one right time then.
        sample.parts = parts
    sample.path = sample.path.with_stem("joined")
    sample.path.write_bytes(b"".join(part.read_bytes() for part in parts))


def _joined_late(draws, sample, recipe):
    if recipe.muxer != "mpegts":
        raise Unusable
    data = sample.path.read_bytes()
    sample.path.write_bytes(data[draws.randrange(len(data) // 376 + 1) * 188 :])


def _edited(draws, sample, recipe):
    """An edit list of several entries, as QuickTime writes after cutting."""
    if recipe.muxer not in ("mp4", "mov"):
        raise Unusable
    data, boxes, at = bytearray(sample.path.read_bytes()), [], 0
    for kind in b"moov", b"trak", b"edts", b"elst":
        while data[at + 4 : at + 8] != kind:
            if (at := at + max(int.from_bytes(data[at : at + 4]), 8)) >= len(data):
                raise Unusable
        boxes.append((at, int.from_bytes(data[at : at + 4])))
        at += 8
    ticks = int.from_bytes(data[(header := data.rindex(b"mdhd")) + 16 : header + 20]) // recipe.rate
    marks = sorted(draws.sample(range(len(recipe.pictures) + 6), 2 * draws.choice([2, 3])))
    edits = [
        ((stop - first) * 1000 // recipe.rate, first * ticks)
        for first, stop in zip(marks[::2], marks[1::2], strict=True)
    ]
    box = struct.pack(">I4sII", 16 + 12 * len(edits), b"elst", 0, len(edits))
    box += b"".join(struct.pack(">IiI", length_ms, first, 0x10000) for length_ms, first in edits)
    at, size = boxes.pop()
    data[at : at + size] = box
    for at, outer in boxes:
        data[at : at + 4] = (outer + len(box) - size).to_bytes(4)
    sample.path.write_bytes(data)
    sample.story.append(str(marks))
    sample.frames_in_edits = sum(marks[1::2]) - sum(marks[::2])
    sample.may_be_damaged = "open-gop=0" not in str(recipe.options) and recipe.codec != "libx264"
    sample.may_be_damaged |= bool(re.search("open-gop=1|refresh", str(recipe.options)))


def _index_spoiled(draws, sample, recipe):
    """MP4's list of keyframes, AVI's index or Matroska's cues: missing, or wrong."""
    data = bytearray(sample.path.read_bytes())
    if (at := data.rfind(b"stss")) > data.rfind(b"stbl") > 0 and recipe.muxer in ("mp4", "mov"):
        if draws.random() < 0.5:
            data[at : at + 4] = b"free"  # Then every frame is called a keyframe.
        for entry in range(at + 16, at + 12 + 4 * int.from_bytes(data[at + 8 : at + 12]), 4):
            data[entry : entry + 4] = max(int.from_bytes(data[entry : entry + 4]) - 1, 1).to_bytes(4)
    elif (at := data.rfind(b"idx1")) > 0 and recipe.muxer == "avi":
        if draws.random() < 0.5:
            data[at : at + 4] = b"JUNK"
        for entry in range(at + 8, len(data) - 15, 16):
            data[entry + 4] |= 0x10
    elif (at := data.rfind(b"\x1c\x53\xbb\x6b")) > 200 and recipe.muxer == "matroska":
        data[at + 3] = 0x6C
    else:
        raise Unusable
    sample.path.write_bytes(data)


_LATER = [_trimmed] * 3 + [_remuxed, _fragmented, _given_sound, _timestamps_repeated, _concatenated]
_LATER += [_joined_end_to_end, _joined_late, _edited] * 4 + [_index_spoiled] * 2


def draw_file(draws, folder):
    """Raises Unusable for a codec that its container cannot hold, and the like."""
    recipe = _Recipe(draws)
    sample = Sample(recipe.encode(folder / "a"), [str(recipe)], is_interlaced="interlaced" in str(recipe.options))
    for later in draws.sample(_LATER, draws.choice([0, 6, 6, 6, 6])):
        try:
            later(draws, changed := Sample(**vars(sample) | {"story": [*sample.story, later.__name__]}), recipe)
        except Unusable:
            continue
        has_b_frames = re.search(r"bframes=[1-9]|'bf': '2'|tff=1", str(recipe.options))
        has_pts = recipe.muxer not in ("avi", "asf", *_RAW.values())
        changed.is_stamped_in_decoding_order = bool(has_b_frames) and not has_pts and changed.path != sample.path
        return changed
    return sample
