"""Videos whose frames show their own number, for tests, benchmarks and soaks."""

import os
import sys
from fractions import Fraction

import av
import numpy as np

BITS = 16


def numbered(number, height=96, width=128):
    """A moving pattern under a bar code, which survives compression and resizing."""
    y, x = np.ogrid[:height, :width]
    picture = np.empty((height, width, 3), np.uint8)
    picture[..., 0], picture[..., 1] = 128 + 90 * np.sin((x + 3 * number) / 11), 128 + 90 * np.cos((y - 2 * number) / 9)
    picture[..., 2] = 60 + 130 * x // width
    picture[: height // 4] = (255 * (number >> x * BITS // width & 1))[..., None]
    return picture


def number_in(picture):
    """From an HWC RGB picture in 0..255 without padding."""
    height, width = picture.shape[:2]
    return sum(int(picture[height // 8, int((bit + 0.5) * width / BITS), 1] > 127) << bit for bit in range(BITS))


def write_clip(path, frames=30, size=(96, 128), *, codec="libx264", rate=30, options=None, **settings):
    """``frames`` is a count, or RGB arrays.

    ``times_s`` gives each its own time, and ``prepare`` sees the stream first.
    """
    pictures = [numbered(number, *size) for number in range(frames)] if isinstance(frames, int) else frames
    options = dict(options or {})
    if codec == "libx265":
        options["x265-params"] = "log-level=none:" + options.get("x265-params", "")
    times_s, time_base = settings.get("times_s"), Fraction(1, 90000)
    with av.open(str(path), "w", format=settings.get("format"), options=settings.get("muxer")) as container:
        stream = container.add_stream(codec, rate, options)
        context = stream.codec_context
        context.height, context.width = pictures[0].shape[:2]
        context.pix_fmt = settings.get("pix_fmt", "yuv420p")
        if times_s is not None:
            stream.time_base = context.time_base = time_base
        settings.get("prepare", lambda _: None)(stream)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24").reformat(
                format=context.pix_fmt, threads=1, **settings.get("color", {})
            )
            frame.pts, frame.time_base = (
                (number, 1 / Fraction(rate)) if times_s is None else (round(times_s[number] / time_base), time_base)
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if codec == "libsvtav1" and sys.platform == "linux":
        # Run as root, it gives this thread real-time priority, and then any library that spins can hang the machine.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path
