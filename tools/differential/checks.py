"""The two rules: the full pass is what the ffmpeg program gives, and every other way of reading agrees with it."""

import contextlib
import dataclasses
import io
import itertools
import random
import re
import shutil
import subprocess
import zlib
from typing import NamedTuple

import av
import numpy as np

import streampipe
from streampipe.options.pipeline import Options
from streampipe.sources.file.shards import RoundRobinShard
from streampipe.sources.resolve import resolve
from tools.clips import number_in, numbered
from tools.differential.files import SIZE, Unusable, draw_file

_TENSORS = {"size": SIZE, "fit": "stretch", "dtype": "uint8", "layout": "hwc", "batch_size": 32, "antialias": True}
_WITHOUT_PTS = (".avi", ".asf", ".m4v", ".mpeg1video", ".mpeg2video", ".mpg", ".vob")
_LEVELS_APART = 10  # One wrong bit of a picture's bar code is 16 levels over its strip.


class Pass(NamedTuple):
    frames: list  # index, time_s and a checksum of the pixels
    pictures: list
    dropped: dict
    error: str | None


def read(source, **options):
    frames, pictures, error = [], [], None
    with streampipe.Pipeline(source, **_TENSORS, **options) as pipe:
        try:
            for batch in pipe:
                pictures += list(batch.tensor.numpy())
                frames += [(frame.index, frame.time_s) for frame in batch.frames]
        except streampipe.SourceError as raised:
            error = str(raised)
    (state,) = pipe.source_states
    assert state.read == len(frames) + state.dropped.total() and "stopped" not in state.dropped, state
    assert all(before[1] < after[1] for before, after in itertools.pairwise(frames)), "time does not rise"
    frames = [
        (index, round(time_s, 6), zlib.crc32(picture))
        for (index, time_s), picture in zip(frames, pictures, strict=True)
    ]
    return Pass(frames, pictures, dict(state.dropped), error)


def by_ffmpeg(path, is_interlaced):
    """Pictures, their times, and whether it complained."""
    filters = "showinfo=checksum=0," + "yadif=deint=interlaced," * is_interlaced + f"scale={SIZE[1]}:{SIZE[0]}"
    command = ["ffmpeg", "-nostdin", "-nostats", "-v", "level+info", "-threads", "1", "-i", path, "-an", "-vf", filters]
    command += ["-fps_mode", "passthrough", "-pix_fmt", "rgb24", "-f", "rawvideo", "-"]
    done = subprocess.run(command, capture_output=True, timeout=120)
    log = done.stderr.decode(errors="replace")
    times_s = [float(time_s) for time_s in re.findall(r"pts_time:(-?[\d.e+-]+)", log)]
    complaints = [line for line in log.splitlines() if "[error]" in line and "monoton" not in line]
    if done.returncode or not times_s:
        raise Unusable(log[-200:])
    return np.frombuffer(done.stdout, np.uint8).reshape(-1, *SIZE, 3), np.array(times_s), bool(complaints)


def by_pyav(path):
    """The times from a plain loop over the FFmpeg that we decode with, which is another version than the program's."""
    times_s = []
    with contextlib.suppress(av.error.FFmpegError, IndexError), av.open(str(path)) as container:
        if container.streams.video[0].codec_context is not None:
            for packet in container.demux(video=0):
                with contextlib.suppress(av.error.FFmpegError):
                    times_s += [frame.time for frame in packet.decode()]
    return times_s


def _levels_apart(ours, theirs):
    """For each picture: over its bar code, or over all of it if that is more."""
    apart = np.abs(np.array(ours, np.int16) - theirs)
    return np.maximum(apart[:, : SIZE[0] // 5].mean(axis=(1, 2, 3)), apart.mean(axis=(1, 2, 3)))


def check_against_ffmpeg(sample, whole):
    """Returns False where the program cannot judge, as it has other frames than PyAV's FFmpeg or the edit list."""
    parts = sample.parts or [sample.path]
    truths = [by_ffmpeg(part, sample.is_interlaced) for part in parts]
    pictures, count = np.concatenate([truth[0] for truth in truths]), sum(len(by_pyav(part)) for part in parts)
    if not count:
        raise Unusable("PyAV's FFmpeg cannot read it")
    if count == 1 and sample.path.suffix == ".mjpeg":
        raise Unusable("it is one JPEG, which is read as Pillow reads it")
    if max(len(pictures), count) < len(whole.frames) <= sample.frames_in_edits:
        # At a cut in an open GOP, one decoder mixes up the two sides' picture order counts and loses frames.
        shown = [number_in(picture) for picture in whole.pictures]
        assert shown == sorted(set(shown)), f"the edits show {shown}"
        assert max(_levels_apart(whole.pictures, [numbered(number) for number in shown])) < _LEVELS_APART
        return False
    assert len(whole.frames) in (len(pictures), count), (
        f"{len(whole.frames)} frames, where ffmpeg gives {len(pictures)} and PyAV {count}; {whole.error}"
    )
    assert whole.frames[0][:2] == (0, 0) or whole.error, f"it begins at {whole.frames[0]}"
    if (count := len(whole.frames)) != len(pictures):
        return False
    has_complaints = any(truth[2] for truth in truths)
    assert sample.may_be_damaged or has_complaints or not whole.error, f"a healthy file: {whole.error}"
    if not (has_complaints or whole.error):
        worst = max(_levels_apart(whole.pictures, pictures))
        assert worst < _LEVELS_APART, f"a picture is {worst:.1f} levels from ffmpeg's"
    if not has_complaints and len(truths[0][0]) == len(truths[0][1]):
        _check_times(sample, np.array([frame[1] for frame in whole.frames]), truths[0][1])
    return True


def _check_times(sample, ours_s, theirs_s):
    """Up to a join, and but for the frames whose times ffmpeg has to guess, which it does badly."""
    if (np.diff(theirs_s) < 0).any() or sample.path.suffix in (".h261", ".h263"):  # It starts these at 25 fps.
        return
    is_compared = np.diff(theirs_s, prepend=-np.inf) > 1e-4  # the first of those that share a timestamp
    if sample.path.suffix in _WITHOUT_PTS:  # The frames that a decoder gives last have no times there.
        is_compared[1:][-2:] = False
    is_sparse = sample.path.suffix in (".mpg", ".vob")  # Only some frames are stamped, so only drift can be judged.
    if is_sparse and len(stamps := by_pyav(sample.path)) == len(theirs_s):
        is_compared &= [stamp is not None for stamp in stamps]
    is_compared[: 2 * sample.is_stamped_in_decoding_order] = False
    apart_s = (ours_s[: len(theirs_s)] - (theirs_s - theirs_s[0]))[is_compared]
    if sample.is_stamped_in_decoding_order:  # ffmpeg goes by the PTSs until it has seen them out of order.
        apart_s -= apart_s[:1]
    worst_s = np.abs(apart_s).max(initial=0)
    assert worst_s < (0.35 if is_sparse else 0.002), f"a time is {worst_s:.3f} s from ffmpeg's"


def _in_shards(sample, shards, options):
    (source,) = resolve(sample.path, Options(**options))
    passes = [read([dataclasses.replace(source, shard=shard)], **options) for shard in shards]
    return sorted(frame for each in passes for frame in each.frames), [each.error for each in passes if each.error]


def check_ways_agree(draws, sample, whole):
    length_s, path = whole.frames[-1][1], sample.path
    options = {"workers": draws.choice([1, 2, 3, 5])}
    if draws.random() < 0.6:
        options["start"] = round(draws.uniform(0, length_s), 2) + 0.0037
    if draws.random() < 0.3:
        options["end"] = options.get("start", 0.0037) + round(draws.uniform(0.1, length_s + 0.1), 2)
    if draws.random() < 0.5:
        options["fps"] = draws.choice([0.5, 2, 3.3, 7])
    in_range = [frame for frame in whole.frames if options.get("start", 0) <= frame[1] < options.get("end", np.inf)]
    part = read(path, **options)
    assert whole.error or not part.error, f"{options}: {part.error}"
    if "fps" in options:
        assert set(part.frames) <= set(in_range) and part.frames[:1] == in_range[:1], f"{options}: other frames"
        assert len(part.frames) + part.dropped.get("sampled", 0) == len(in_range) or whole.error, f"{options}: counts"
    else:
        assert part.frames == in_range, f"{options}: {len(part.frames)} frames of {len(in_range)}, or other ones"

    way = draws.choice(["dataset", "dataset", "ray", "ray", "cache", "object"])
    if way == "dataset":
        frames, errors = _in_shards(sample, [RoundRobinShard(number, 3) for number in range(3)], options)
    elif way == "ray":
        (source,), enough = resolve(path, Options(**options)), draws.choice([20, 60])
        shards = source.cut(Options(**options), [0], lambda frames, _: frames >= enough)
        frames, errors = _in_shards(sample, shards or [None], options)
    elif way == "cache":
        first, second = (read(path, cache=path.with_name("cache"), **options) for _ in range(2))
        assert first.frames == second.frames, f"{options}: the cache gives other frames than the pass that filled it"
        # A frame of over 8 bits is rounded twice.
        assert all(np.abs(a.astype(int) - b).max() <= 1 for a, b in zip(second.pictures, part.pictures, strict=True))
        frames = [(*ours[:2], theirs[2]) for ours, theirs in zip(second.frames, part.frames, strict=True)]
        errors = [second.error] * bool(second.error)
    elif path.suffix in (".mp4", ".mov", ".mkv", ".avi", ".ts", ".webm"):  # Others are known by their suffixes.
        other = read(io.BytesIO(path.read_bytes()), **options)
        frames, errors = other.frames, [other.error] * bool(other.error)
    else:
        return
    assert frames == part.frames, f"{options}, {way}: {len(frames)} frames of {len(part.frames)}, or other ones"
    assert whole.error or not errors, f"{options}, {way}: {errors}"


def check_by_position(draws, sample, whole):
    if whole.error:
        return
    options = {name: value for name, value in _TENSORS.items() if name != "batch_size"}
    video, positions = streampipe.Video(sample.path, **options), draws.choices(range(len(whole.frames)), k=4)
    indices = [whole.frames[position][0] for position in positions]
    assert len(video) == whole.frames[-1][0] + 1, f"Video has {len(video)} frames of {len(whole.frames)}"
    pictures = [whole.pictures[position] for position in positions]
    assert np.array_equal(video[indices].tensor, pictures), f"Video gives other frames for {indices}"


def check_seed(seed, folder):
    """The sample that this seed draws, and whether the program could judge it. An AssertionError tells its story."""
    draws = random.Random(seed)
    while True:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with contextlib.suppress(Unusable):
            sample = draw_file(draws, folder)
            try:
                is_judged = check_against_ffmpeg(sample, whole := read(sample.path, workers=2))
                for _ in range(2):
                    check_ways_agree(draws, sample, whole)
                check_by_position(draws, sample, whole)
            except AssertionError as error:
                raise AssertionError(f"seed {seed}, {sample.path.name}: {error}\n    {sample.story}") from error
            return sample, is_judged
