import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import streampipe
from streampipe.frame import Frame
from streampipe.options.style import Style
from streampipe.picture import Color, Format, Orientation, Picture
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import place
from tests.support import RAW, play


@given(
    st.tuples(st.integers(40, 200), st.integers(40, 200)),
    st.tuples(st.integers(30, 300), st.integers(30, 300)),
    st.sampled_from(["letterbox", "stretch", "crop"]),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.sampled_from([1, 0.75, 1.42]),
    st.none() | st.tuples(st.integers(0, 8), st.integers(0, 8), st.integers(25, 400), st.integers(25, 400)),
    st.tuples(st.floats(0, 1), st.floats(0, 1)),
)
def test_to_source_finds_the_pixel_that_the_tensor_shows(stored, size, fit, turns, aspect, region, point):
    """Each stored pixel holds its own place, so a tensor's value says where it came from."""
    y, x = (np.mgrid[: stored[0], : stored[1]] + 0.5) / np.reshape(stored, (2, 1, 1))
    form = Format(*stored, Color("rgb", 1), orientation=Orientation(*turns), pixel_aspect=aspect)
    picture = Picture((np.dstack([x, y, x]).astype(np.float32),), form)
    placement = place(form.size, size, fit, region)
    row, column = (axis.padding + int(share * (axis.visible - 1)) for axis, share in zip(placement, point, strict=True))

    box = Frame("", 0, 0, 0, picture, placement).to_source([[column, row, column + 1, row + 1]])[0]
    centre = np.array([box[0] + box[2], box[1] + box[3]]) / 2
    assume(
        all(
            axis.window_start + 1 < at < axis.window_start + axis.window - 1
            for axis, at in zip(placement, centre[::-1], strict=True)
        )
    )

    shown = render(picture, placement, Style(mean_std=((0,), (1,)), dtype="float32"))[row, column, :2]
    shown = shown[::-1] if turns[0] else shown
    shown = np.where([turns[2], turns[1]], 1 - shown, shown) * form.size[::-1]
    assert centre == pytest.approx(shown, abs=0.05)


def test_to_source_keeps_the_kind_of_its_argument(short):
    frame = play(short, size=64, end=0.01)[0][0]
    assert frame.to_source(torch.tensor([[0, 8, 64, 56]])).tolist() == [[0, 0, 128, 96]]
    assert frame.to_source(np.array([0, 8, 32, 32])).tolist() == [0, 0, 64, 48]
    assert frame.to_source([]).shape == (0, 4)


def test_a_region_of_interest_is_cut_before_resizing(short):
    batch = next(iter(streampipe.Pipeline(streampipe.Source(short, roi=(32, 24, 96, 72)), **RAW)))
    assert np.array_equal(batch.tensor[0], batch.frames[0].image()[24:72, 32:96])
    assert batch.frames[0].to_source([[0, 0, 64, 48]]).tolist() == [[32, 24, 96, 72]]


@pytest.mark.parametrize(
    ("picture", "size", "padded"),
    [((1080, 1920), 640, (384, 640)), ((1920, 1080), 400, (416, 256)), ((50, 70), None, (64, 96))],
)
def test_pad_multiple_pads_only_up_to_it(picture, size, padded):
    assert streampipe.Preprocess(size=size, pad_multiple=32)(np.zeros((*picture, 3), np.uint8)).shape[1:] == padded


def test_channels_last_changes_only_the_order_in_memory():
    pictures = np.random.default_rng(0).integers(0, 256, (2, 40, 50, 3), np.uint8)
    tensor = streampipe.Preprocess(size=32, layout="channels_last")(pictures)
    assert tensor.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(tensor, streampipe.Preprocess(size=32)(pictures))


def test_points_and_keypoints_map_back_too():
    (frame,) = streampipe.Preprocess(size=32).batch(np.zeros((48, 64, 3), np.uint8)).frames
    assert frame.to_source([[0, 4], [32, 28]]).tolist() == [[0, 0], [64, 48]]
    assert frame.to_source(torch.tensor([[[16, 16, 0.5]]])).tolist() == [[[32, 24, 0.5]]]
    assert frame.to_source(np.zeros((0, 17, 3))).shape == (0, 17, 3)
