"""Random pictures and plans, for every kernel."""

import numpy as np
import torch
from hypothesis import strategies as st

from streampipe.options.style import NORMALIZATIONS, Style
from streampipe.picture import Color, Format, Orientation, Picture
from streampipe.preprocess.geometry import place
from streampipe.preprocess.plan import make_plan

STORAGES = [
    *(("yuv", (1, 1, 1), subsampling) for subsampling in [(2, 2), (1, 2), (1, 1), (1, 4)]),
    ("yuv", (1, 2), (2, 2)),
    *(
        (model, steps, (1, 1))
        for model, steps in [("rgb", (3,)), ("bgr", (4,)), ("rgb", (1, 1, 1)), ("grey", (1,)), ("grey", (2,))]
    ),
]


@st.composite
def pictures(draw, largest=900):
    model, steps, subsampling = draw(st.sampled_from(STORAGES))
    peak = draw(st.sampled_from([255, 1023, 65535] + [1] * (model != "yuv")))
    transfer = draw(st.sampled_from(["sdr", "sdr", "pq", "hlg"])) if model == "yuv" else "sdr"
    color = Color(
        model,
        peak,
        draw(st.sampled_from(["bt601", "bt709", "bt2020"])),
        model != "yuv" or draw(st.booleans()),
        transfer,
    )
    sides = st.integers(1, 70) | st.integers(1, largest)
    orientation = Orientation(*draw(st.tuples(st.booleans(), st.booleans(), st.booleans())))
    form = Format(
        draw(sides),
        draw(sides),
        color,
        steps,
        subsampling,
        draw(st.booleans()),
        orientation,
        draw(st.sampled_from([1, 1, 0.9, 1.42])),
    )
    random = np.random.default_rng(draw(st.integers(0, 99)))
    # HDR's curve is so steep in the darkest colours that a rounding error there is several levels.
    spread = (0.45, 0.55) if transfer != "sdr" else (0, 1)
    padded = [
        (random.uniform(*spread, (rows, columns + 5, step)) * peak).astype(form.sample)
        for rows, columns, step in form.shapes
    ]
    return Picture(tuple(plane[:, :-5] for plane in padded), form)


@st.composite
def styles(draw):
    dtype = draw(st.sampled_from(["float32", "float32", "float16", "bfloat16", "uint8"]))
    return Style(
        draw(st.sampled_from(["bilinear", "bilinear", "nearest", "bicubic", "lanczos", "area"])),
        draw(st.booleans()),
        draw(st.sampled_from(["rgb", "bgr", "grey", "stored"])),
        NORMALIZATIONS["none" if dtype == "uint8" else draw(st.sampled_from(["unit", "symmetric"]))],
        dtype,
        draw(st.sampled_from(["chw", "hwc"])),
    )


@st.composite
def cases(draw, largest=900):
    picture = draw(pictures(largest))
    height, width = picture.format.size
    left, top = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
    region = draw(
        st.none() | st.just((left, top, left + draw(st.integers(1, width)), top + draw(st.integers(1, height))))
    )
    size = draw(st.none() | st.tuples(st.integers(1, largest // 5), st.integers(1, largest // 5)))
    placement = place((height, width), size, draw(st.sampled_from(["letterbox", "stretch", "crop"])), region)
    return picture, make_plan(picture.format, placement, draw(styles()))


def as_tensors(picture):
    return [torch.from_numpy(plane) for plane in picture.planes]


def levels_apart(ours, theirs, plan):
    """The largest difference, in 8-bit levels."""
    assert ours.shape == theirs.shape == plan.shape and ours.dtype == theirs.dtype
    level = float(plan.levels[:, 0].max()) / 255
    # Where HDR's wider gamut cancels a channel to nearly no light, a rounding error is several levels of black.
    floor = float(plan.levels[:, 1].max()) + 24 * level if plan.tone else -np.inf
    return round(float((ours.float().clamp(floor) - theirs.float().clamp(floor)).abs().max()) / level, 2)
