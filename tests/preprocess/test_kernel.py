import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import streampipe
from streampipe.preprocess.cpu import Kernel
from streampipe.preprocess.kernel.program import STORAGE
from streampipe.preprocess.reference import reference
from tests.preprocess.cases import as_tensors, cases, levels_apart
from tests.support import RAW, ROOT, SAMPLE, error, ffmpeg_rgb


@settings(max_examples=400)
@given(cases(), st.integers(0, 15))
def test_kernel_matches_the_reference_and_writes_only_its_own_memory(case, misalignment):
    picture, plan = case
    size = int(np.prod(plan.shape))
    memory = np.full(size + 64, 77, STORAGE[plan.style.dtype])
    out = memory[16 + misalignment :][:size].reshape(plan.shape)
    Kernel(plan).bind(picture, out)()
    ours = torch.from_numpy(out).view(getattr(torch, plan.style.dtype))
    assert levels_apart(ours, reference(as_tensors(picture), plan), plan) <= 1
    assert (memory[: 16 + misalignment] == 77).all() and (memory[16 + misalignment + size :] == 77).all()


@pytest.mark.parametrize("size", [(40, 56), (33, 70), (150, 190), (11, 9)])
@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("bilinear", cv2.INTER_LINEAR),
        ("nearest", cv2.INTER_NEAREST),
        ("bicubic", cv2.INTER_CUBIC),
        ("lanczos", cv2.INTER_LANCZOS4),
        ("area", cv2.INTER_AREA),
    ],
)
def test_filters_are_opencvs(name, flag, size):
    picture = np.random.default_rng(0).integers(60, 196, (97, 131, 3), np.uint8)
    ours = streampipe.Preprocess(size=size, fit="stretch", interpolation=name, normalize="none", layout="hwc")(picture)
    assert np.abs(ours.numpy() - cv2.resize(picture.astype(np.float32), size[::-1], interpolation=flag)).max() < 0.1


@pytest.mark.parametrize("size", [(40, 56), (150, 190), (11, 9)])
@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
def test_antialiased_filters_are_pillows(name, size):
    picture = np.random.default_rng(0).integers(60, 196, (97, 131), np.uint8)
    ours = streampipe.Preprocess(size=size, fit="stretch", interpolation=name, antialias=True, normalize="none")(
        picture
    )
    theirs = Image.fromarray(picture.astype(np.float32)).resize(size[::-1], Image.Resampling[name.upper()])
    assert np.abs(ours[0].numpy() - np.asarray(theirs)).max() < 0.1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_round_as_torch_does(dtype):
    picture = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    full, half = (
        streampipe.Preprocess(size=None, normalize="imagenet", dtype=each)(picture) for each in (torch.float32, dtype)
    )
    assert half.dtype == dtype and torch.equal(half, full.to(dtype))


def test_letterbox_is_centred_grey_and_crop_cuts_the_centre():
    picture = np.zeros((50, 200, 3), np.uint8)
    picture[:, 75:125] = 255
    boxed = streampipe.Preprocess(size=100, dtype="uint8")(picture)
    assert (boxed[:, :37] == 114).all() and (boxed[:, 62:] == 114).all() and (boxed[:, 37:62, 50] == 255).all()
    assert (streampipe.Preprocess(size=50, fit="crop", dtype="uint8")(picture) == 255).all()


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        ("unit", [1, 0.2, 0]),
        ("symmetric", [1, -0.6, -1]),
        ("none", [255, 51, 0]),
        ("imagenet", [(1 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, -0.406 / 0.225]),
        (((0.5, 0.1, 0), (0.25, 0.1, 1)), [2, 1, 0]),
    ],
)
def test_normalization(normalize, expected):
    tensor = streampipe.Preprocess(size=8, normalize=normalize)(np.full((16, 16, 3), (255, 51, 0), np.uint8))
    assert tensor[:, 4, 4].tolist() == pytest.approx(expected, abs=1e-4)


COLORS = [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (0, 0, 0), (200, 120, 40), (128, 128, 128)]


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("matrix", "tag"), [("ITU601", 6), ("ITU709", 1)])
def test_flat_colours_come_back(clip, matrix, tag, full, pix_fmt):
    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, 1 + full

    color = {"dst_colorspace": matrix, "dst_color_range": "JPEG" if full else "MPEG"}
    path = clip(
        None,
        [np.full((32, 32, 3), each, np.uint8) for each in COLORS],
        options={"qp": "0"},
        prepare=prepare,
        color=color,
        pix_fmt=pix_fmt,
    )
    ours = torch.cat([batch.tensor for batch in streampipe.Pipeline(path, **RAW)])[:, 16, 16]
    assert np.abs(ours.int().numpy() - COLORS).max() <= 3


def test_untagged_video_is_bt601_unless_told(clip):
    path = clip(
        None, [np.full((32, 32, 3), (40, 200, 90), np.uint8)], options={"qp": "0"}, color={"dst_colorspace": "ITU709"}
    )
    assumed, told = (
        next(iter(streampipe.Pipeline(path, **RAW, color_matrix=m))).tensor[0, 9, 9] for m in (None, "bt709")
    )
    assert error(told, (40, 200, 90)) < 2 < error(assumed, (40, 200, 90))
    assert error(assumed, ffmpeg_rgb(path, (32, 32))[0, 9, 9]) < 2


def agrees_with_ffmpeg(path, size):
    batch = next(iter(streampipe.Pipeline(path, size=size, fit="stretch", normalize="none", layout="hwc")))
    height, width = batch.frames[0].size
    theirs = ffmpeg_rgb(path, (height, width), f"scale={width}:{height}")[0]
    return error(batch.tensor[0], cv2.resize(theirs, size[::-1])) < 1.5 and error(batch.frames[0].image(), theirs) < 1.5


def test_sample_agrees_with_the_ffmpeg_program():
    assert agrees_with_ffmpeg(SAMPLE, (342, 608))


def test_real_footage_agrees_with_the_ffmpeg_program(corpus):
    assert {path.name: agrees_with_ffmpeg(path, (360, 640)) for path in (corpus / "footage").iterdir()} == {
        path.name: True for path in (corpus / "footage").iterdir()
    }


def run_kernel_with(first="", **variables):
    code = first + (
        "import numpy as n, streampipe.preprocess.cpu as c, "
        "streampipe.preprocess.geometry as g, streampipe.preprocess.arrays as a;"
    )
    code += (
        "print(c.render(a.from_array(n.arange(0, 240, 2, 'u1').reshape(2, "
        "60)), g.place((2, 60), (1, 20), 'stretch'))[0, :, 0].tolist())"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, cwd=ROOT, capture_output=True, text=True
    )
    assert result.stdout.strip() == str(list(range(62, 182, 6))), result.stderr


def test_kernel_runs_on_a_processor_without_avx2(tmp_path):
    run_kernel_with(NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))


def test_kernel_runs_where_it_cannot_be_cached():
    run_kernel_with(NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator", NUMBA_CACHE_DIR="/proc/none")


def test_kernel_runs_when_the_disk_is_too_full_to_cache_it(tmp_path):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0));"
    run_kernel_with(no_room, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
