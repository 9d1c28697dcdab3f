"""For ``doctor``: the checks that a run on the GPU makes, and a short benchmark, on a clip that is made for it."""

import io
import time
from typing import Any

import av
import numpy as np

from streampipe.pipeline import Pipeline

_GOP, _GOPS = 30, 40
_WAYS: dict[str, dict[str, Any]] = {
    "NVDEC to the GPU": {"device": "cuda", "decoder": "nvdec"},
    "cores to the GPU": {"device": "cuda", "decoder": "cpu"},
    "the CPU alone": {"device": "cpu"},
}


def _clip() -> bytes:
    """A pan across a pattern, as a raw 1080p H.264 stream."""
    encoder: Any = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, encoder.pix_fmt, encoder.framerate = 1080, 1920, "yuv420p", 30
    encoder.options = {"preset": "veryfast", "g": str(_GOP), "bf": "0", "crf": "28"}
    y, x = np.ogrid[:1620, : 1920 + 4 * _GOP]
    pattern, packets = (128 + 60 * np.sin(x / 17 + np.cos(y / 23))).astype(np.uint8), []
    for number in range(_GOP):
        frame = av.VideoFrame.from_ndarray(pattern[:, 4 * number : 4 * number + 1920].copy(), "yuv420p")
        frame.pts = number
        packets += encoder.encode(frame)
    return b"".join(map(bytes, packets + encoder.encode())) * _GOPS


def try_gpu() -> tuple[list[dict[str, str]], dict[str, int]]:
    """The steps down that a run would take, and each way's frames a second. It may raise ``ConfigError``."""
    clip, fallbacks, rates = _clip(), [], {}
    for name, options in _WAYS.items():
        with Pipeline(io.BytesIO(clip), batch_size=32, **options) as pipe:
            began_s = time.perf_counter()
            rates[name] = round(sum(map(len, pipe)) / (time.perf_counter() - began_s))
        fallbacks += [step for step in pipe.report().to_dict().get("fallbacks", []) if step not in fallbacks]
    return fallbacks, rates
