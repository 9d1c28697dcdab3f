"""Independent references, and small things that many tests need."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import av
import numpy as np
import pytest

import streampipe
from streampipe.runtime.clock import Clock
from tools.clips import number_in

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "sample_videos/camera.mp4"
RAW = {"size": None, "dtype": "uint8", "layout": "hwc"}


def missing(what):
    """A user's machine may lack it; CI may not."""
    (pytest.fail if os.environ.get("STREAMPIPE_REQUIRE_ALL") else pytest.skip)(f"needs {what}")


def needs_program(*names):
    for name in names:
        if not shutil.which(name):
            missing(f"the {name} program")


def needs_module(*names):
    for name in names:
        if not importlib.util.find_spec(name):
            missing(f"the {name} package")


class FakeClock(Clock):
    """Time moves only when a test says so, or when the one thread that uses it waits."""

    def __init__(self):
        self.time_s = 100.0

    def now(self):
        return self.time_s

    def wait(self, condition, until_s):
        assert until_s is not None, "this would wait for ever"
        self.time_s = max(self.time_s, until_s)


def ffmpeg(*arguments):
    needs_program("ffmpeg")
    return subprocess.run(
        ["ffmpeg", "-v", "error", "-y", "-nostdin", *map(str, arguments)], check=True, capture_output=True
    ).stdout


def ffmpeg_rgb(path, size, filters="null", frames=1):
    """The first frames as the ffmpeg program shows them."""
    data = ffmpeg(
        "-threads",
        1,
        "-i",
        path,
        "-vf",
        filters,
        "-frames:v",
        frames,
        "-vsync",
        "passthrough",
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-",
    )
    return np.frombuffer(data, np.uint8).reshape(-1, *size, 3)


def one_decoder(path):
    """The luma of every frame, from one plain decoder."""
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        frames = [frame for packet in container.demux(video=0) for frame in packet.decode()]
    return [np.ndarray((f.height, f.width), np.uint8, f.planes[0], strides=(f.planes[0].line_size, 1)) for f in frames]


def checksums(path):
    """Of each picture, as the ffmpeg program decodes it without a complaint."""
    lines = ffmpeg("-xerror", "-i", path, "-an", "-vsync", "passthrough", "-f", "framemd5", "-").decode().splitlines()
    return [line.split()[-1] for line in lines if not line.startswith("#")]


def times_s(path):
    with av.open(str(path)) as container:
        return sorted(float(packet.pts * packet.time_base) for packet in container.demux() if packet.size)


def lines_in(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def luma(frame):
    return frame.picture.whole().planes[0][:, :, 0]


def error(ours, theirs):
    return float(np.abs(np.asarray(ours, float) - np.asarray(theirs, float)).mean())


def adds_up(report):
    """The report's sources, once their counts are seen to add up."""
    sources = (report if isinstance(report, dict) else report.to_dict())["sources"]
    for source in sources.values():
        assert source["read"] == source["delivered"] + sum(source["dropped"].values())
        assert all(count > 0 for count in source["dropped"].values())
    return sources


def play(source, **options):
    """Every frame and the report, of a run that leaves nothing in flight."""
    with streampipe.Pipeline(source, **{"size": 32, **options}) as pipe:
        frames = [frame for batch in pipe for frame in batch.frames]
    report = pipe.report().to_dict()
    assert not any("stopped" in source["dropped"] for source in adds_up(report).values())
    return frames, report


def numbers(frames):
    return [number_in(frame.image()) for frame in frames]


def command(*arguments, **settings):
    return subprocess.run(
        [sys.executable, "-m", "streampipe", *map(str, arguments)], capture_output=True, text=True, **settings
    )


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("streampipe")]


def python(code, *arguments, timeout=120, **settings):
    """What a program prints, when it is run in a process of its own and ends well."""
    result = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **settings
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout
