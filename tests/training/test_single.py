import pickle
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import functional

import streampipe
from tests.support import error
from tools.clips import numbered

PICTURE = numbered(3)
EXPECTED = functional.to_tensor(PICTURE)


@pytest.mark.parametrize(
    "image",
    [
        PICTURE,
        Image.fromarray(PICTURE),
        Image.fromarray(PICTURE).convert("RGBA"),
        Image.fromarray(PICTURE).convert("CMYK"),
        torch.from_numpy(PICTURE),
        torch.from_numpy(PICTURE).permute(2, 0, 1),
        EXPECTED,
        EXPECTED.permute(1, 2, 0),
        PICTURE / 255,
        PICTURE.astype(np.uint16) * 257,
        PICTURE.astype(">u2") * np.array(257, ">u2"),
        PICTURE[..., ::-1].copy()[..., ::-1],
        PICTURE[::-1, ::-1].copy()[::-1, ::-1],
        np.asfortranarray(PICTURE),
    ],
)
def test_every_form_of_a_picture_gives_to_tensors_numbers(image):
    assert torch.allclose(streampipe.Preprocess(size=None)(image), EXPECTED, atol=2e-5)


def test_grey_batches_and_lists():
    preprocess = streampipe.Preprocess(size=32)
    assert preprocess(PICTURE[..., 0]).shape == (3, 32, 32)
    for batch in np.stack([PICTURE] * 3), torch.stack([EXPECTED] * 3), [PICTURE, Image.fromarray(PICTURE), EXPECTED]:
        assert error(preprocess(batch), torch.stack([preprocess(PICTURE)] * 3)) < 1e-4


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (np.zeros((3, 9, 3), np.uint8), "ambiguous"),
        (np.zeros((8, 9, 9), np.uint8), "NHWC"),
        (np.zeros((9, 9), np.int64), "pass uint8"),
        (PICTURE.astype(np.float32), "from 0 to 1"),
        (np.full((9, 9), np.nan), "from 0 to 1"),
        (np.zeros((0, 9), np.uint8), "height x width"),
        ("a.jpg", "PIL image"),
        ([], "at least one"),
    ],
)
def test_what_is_ambiguous_says_what_to_pass(image, words):
    with pytest.raises(streampipe.ConfigError, match=words):
        streampipe.Preprocess()(image)


def test_it_starts_no_thread_can_be_pickled_and_maps_boxes_back():
    before, preprocess = threading.active_count(), pickle.loads(pickle.dumps(streampipe.Preprocess(size=64)))
    assert (
        preprocess.batch(PICTURE).frames[0].to_source([[0, 8, 64, 56]]).tolist() == [[0, 0, 128, 96]]
        and threading.active_count() == before
    )
