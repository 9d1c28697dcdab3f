import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

import streampipe
from tests.support import SAMPLE, error, ffmpeg, ffmpeg_rgb


@pytest.fixture(scope="module")
def batch():
    return next(iter(streampipe.Pipeline(SAMPLE, size=32, batch_size=2)))


@given(st.integers(0, 1600), st.integers(0, 800), st.integers(1, 300), st.integers(1, 280), st.integers(1, 99))
def test_a_crop_is_opencvs_resize_of_a_slice(batch, x, y, width, height, side):
    crops = batch.crops([[], [[x, y, x + width, y + height]]], side, normalize="none", layout="hwc")
    assert (
        error(crops.tensor[0], cv2.resize(batch.frames[1].image()[y : y + height, x : x + width], (side, side))) < 1.5
    )
    assert crops.frames[0].to_source([0, 0, side, side]) == pytest.approx([x, y, x + width, y + height])


def test_rows_follow_the_frames_and_their_boxes(batch):
    crops = batch.crops([streampipe.Result(boxes=[[0, 0, 9, 9], [5, 5, 90, 90]]), torch.tensor([[1.0, 2, 30, 40]])])
    assert crops.tensor.shape == (3, 3, 224, 224)
    assert [frame.index for frame in crops.frames] == [0, 0, 1]


@pytest.mark.parametrize(
    ("box", "cut"),
    [
        ([-50, -50, 10, 20], [0, 0, 10, 20]),
        ([1900, 1000, np.inf, 5000], [1900, 1000, 1920, 1080]),
        ([7.2, 9.1, 7.3, 9.1], [7, 9, 8, 10]),
        ([3000, -90, 3100, -10], [1919, 0, 1920, 1]),
        ([30, 40, 10, 20], [10, 20, 30, 40]),
    ],
)
def test_odd_boxes_still_give_a_row(batch, box, cut):
    assert batch.crops([[box], None], 8).frames[0].to_source([0, 0, 8, 8]) == pytest.approx(cut)


def test_no_boxes_give_an_empty_batch_of_the_same_kind(batch):
    crops = batch.crops([[], streampipe.Result()], (20, 30), dtype="uint8")
    assert (crops.tensor.shape, crops.tensor.dtype, len(crops)) == ((0, 3, 20, 30), torch.uint8, 0)


def test_a_rotated_video_is_cut_upright(tmp_path):
    ffmpeg("-i", SAMPLE, "-frames:v", 1, "-c", "copy", "-metadata:s:v", "rotate=90", path := tmp_path / "turned.mp4")
    batch = next(iter(streampipe.Pipeline(path, size=32)))
    crop = batch.crops([[[300, 900, 500, 1000]]], (100, 200), dtype="uint8", layout="hwc").tensor[0]
    assert error(crop, ffmpeg_rgb(path, (1920, 1080))[0, 900:1000, 300:500]) < 2


def test_a_transform_is_applied_to_each_crop(batch):
    chain = v2.Compose([v2.Resize((16, 16)), v2.ToDtype(torch.float32, scale=True)])
    part = torch.from_numpy(batch.frames[0].image()[500:700, 100:400]).permute(2, 0, 1)
    assert error(batch.crops([[[100, 500, 400, 700]], []], transform=chain).tensor[0], chain(part)) < 0.005


@pytest.mark.parametrize(
    ("boxes", "message"),
    [(None, "got none for 2"), ([[]], "got 1 for 2"), ([[[1, 2, 3]], []], "N x 4"), ([[[np.nan] * 4], []], "NaN")],
)
def test_wrong_boxes_are_named(batch, boxes, message):
    with pytest.raises(streampipe.ConfigError, match=message):
        batch.crops(boxes)
