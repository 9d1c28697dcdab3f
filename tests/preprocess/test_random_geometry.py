"""Folded random crops and flips, against torchvision's own."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import streampipe
from tests.support import error, play
from tools.clips import numbered


@st.composite
def random_chains(draw):
    kit = draw(st.sampled_from([v1, v2]))
    crop = draw(
        st.sampled_from(
            [
                kit.RandomResizedCrop(draw(st.integers(16, 90))),
                kit.RandomResizedCrop((30, 50), (0.5, 1), (2, 3)),
                kit.RandomCrop((40, 33)),
                kit.RandomCrop(48, padding=draw(st.sampled_from([4, (2, 5), (1, 2, 3, 4)]))),
            ]
        )
    )
    flips = [kit.RandomHorizontalFlip(), kit.RandomVerticalFlip()][: draw(st.integers(0, 2))]
    resize = [kit.Resize(draw(st.integers(50, 120)))] * draw(st.booleans())
    convert = [v1.ToTensor()] if kit is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return kit.Compose([*resize, *draw(st.permutations([crop, *flips])), *convert])


@settings(max_examples=150)
@given(random_chains(), st.integers(50, 300), st.integers(50, 300), st.integers(0, 999))
def test_the_same_draws_give_torchvisions_picture(chain, height, width, seed):
    picture, preprocess = numbered(5, height, width), streampipe.Preprocess(transform=chain)
    torch.manual_seed(seed)
    ours = preprocess(picture)
    torch.manual_seed(seed)
    assert error(ours, chain(Image.fromarray(picture))) * 255 < 0.6


def test_a_pipelines_draws_have_torchvisions_distribution_and_map_back():
    y, x = np.mgrid[:150, :200]
    picture = np.dstack([x, y, x]).astype(np.uint8)
    chain = v2.Compose([v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(0.3), v2.ToImage()])
    with streampipe.Pipeline(itertools.repeat(picture, 2000), transform=chain, seed=0, batch_size=100) as pipe:
        rows = [row for batch in pipe for row in zip(batch.tensor, batch.frames, strict=True)]
    assert all(step["folded"] for step in pipe.report().to_dict()["transform"])
    for tensor, frame in rows:  # Each pixel's colour says where it came from.
        assert np.abs(frame.to_source([8.5, 20.5]) - 0.5 - tensor[:2, 20, 8].numpy()).max() < 1
    assert np.mean([frame.placement.columns.flip for _, frame in rows]) == pytest.approx(0.3, abs=0.04)
    ours = np.array([frame.to_source([0, 0, 32, 32]) for _, frame in rows])
    torch.manual_seed(0)
    drawn = np.array(
        [v1.RandomResizedCrop.get_params(Image.fromarray(picture), (0.08, 1), (3 / 4, 4 / 3)) for _ in rows]
    )
    theirs = np.hstack([drawn[:, 1::-1], drawn[:, 1::-1] + drawn[:, :1:-1]])
    assert np.abs(np.quantile(ours, [0.25, 0.5, 0.75], 0) - np.quantile(theirs, [0.25, 0.5, 0.75], 0)).max() <= 5


@pytest.mark.parametrize("orientation", [1, 2, 3, 6, 8])
@pytest.mark.parametrize("first", [v1.Resize(100), v1.RandomResizedCrop(64, (0.5, 1))])
def test_a_jpeg_that_is_decoded_small_stays_within_a_level(corpus, tmp_path, orientation, first):
    (exif := Image.Exif())[0x0112] = orientation
    with Image.open(corpus / "images/street_crowd_2048x1365.jpg") as photo:
        photo.crop((0, 0, 2043, 1363)).save(path := tmp_path / "a.jpg", exif=exif, quality=90)
    chain = v1.Compose([first, v1.ToTensor()])
    with streampipe.Pipeline(path, transform=chain, seed=1) as pipe:
        (batch,) = pipe
    frame = batch.frames[0]
    whole = Image.fromarray(frame.image()).crop(frame.placement.window)
    expected = v1.ToTensor()(whole.resize(batch.tensor.shape[:1:-1], Image.BILINEAR))
    assert (
        error(batch.tensor[0], expected) * 255 < 1
        and "opencv" in pipe.report().to_dict()["sources"]["a.jpg"]["decoders"]
    )


def test_without_antialiasing_a_jpeg_is_decoded_whole(corpus):
    (frame,), _ = play(corpus / "images/street_crowd_2048x1365.jpg", size=64)
    assert frame.picture.reduced is None and frame.picture.planes
