import random

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import models
from torchvision import transforms as v1
from torchvision.transforms import v2

import streampipe
from tests.support import SAMPLE, error, play
from tools.clips import numbered

MEAN_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Mode = v1.InterpolationMode


@st.composite
def chains(draw):
    """Steps in any order that torchvision accepts, and how many levels one unit of the result is."""
    kit = draw(st.sampled_from([v1, v2]))
    short = draw(st.integers(20, 150))
    size = draw(st.sampled_from([{"size": short}, {"size": (short, 77)}, {"size": short, "max_size": short + 9}]))
    mode = draw(st.sampled_from([Mode.BILINEAR, Mode.BICUBIC, Mode.NEAREST_EXACT]))
    geometry = [
        kit.Resize(**size, interpolation=mode, antialias=draw(st.booleans())),
        kit.CenterCrop((draw(st.integers(15, 160)), draw(st.integers(15, 160)))),
        draw(st.sampled_from([kit.RandomHorizontalFlip(1), kit.Resize(40), kit.CenterCrop(33), kit.Pad(2)])),
    ]
    geometry = draw(st.permutations(geometry))[: draw(st.integers(0, 3))]
    convert = [v1.ToTensor()] if kit is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    normalize = [kit.Normalize(*MEAN_STD)] * draw(st.booleans())
    before, between = sorted(draw(st.tuples(st.integers(0, 3), st.integers(0, 3))))
    steps = [*geometry[:before], *convert, *geometry[before:between], *normalize, *geometry[between:]]
    return kit.Compose(steps), 255 * (0.225 if normalize else 1)


@settings(max_examples=200)
@given(chains(), st.integers(30, 200), st.integers(30, 200))
@example((v1.Compose([v1.Resize(20), v1.CenterCrop((15, 36)), v1.RandomHorizontalFlip(1), v1.ToTensor()]), 255), 30, 54)
def test_generated_chains_give_torchvisions_numbers(case, height, width):
    chain, levels = case
    picture = numbered(0, height, width)
    ours, theirs = streampipe.Preprocess(transform=chain)(picture), chain(Image.fromarray(picture))
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype
    assert error(ours, theirs) * levels < 0.6


@pytest.mark.parametrize(
    "chain",
    [
        v1.Compose([v1.Resize(256), v1.CenterCrop(224), v1.ToTensor(), v1.Normalize(*MEAN_STD)]),
        models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
        models.Swin_T_Weights.DEFAULT.transforms(),
    ],
)
def test_classification_chains_fold_whole_on_video(chain):
    with streampipe.Pipeline(SAMPLE, transform=chain, end=0.01) as pipe:
        (batch,) = pipe
    assert error(batch.tensor[0], chain(Image.fromarray(batch.frames[0].image()))) * 255 * 0.225 < 0.5
    assert [step["folded"] for step in pipe.report().to_dict()["transform"]] == [True] * 4


def test_chains_for_tensors_get_tensors():
    picture = numbered(3)
    tensor = torch.from_numpy(picture).permute(2, 0, 1)
    for chain, given_ in [
        (v2.Compose([v2.Resize(50), v2.ToDtype(torch.float32, scale=True), v2.RandomInvert(1)]), tensor),
        (v2.Compose([v2.ToDtype(torch.float32), v2.Normalize([120] * 3, [255] * 3)]), tensor),
        (torch.nn.Sequential(v1.Resize(50), v1.Normalize([0.5], [1])), tensor / 255),
        (v1.Compose([v1.ToPILImage(), v1.Resize(50), v1.ToTensor()]), tensor),
    ]:
        assert error(streampipe.Preprocess(transform=chain)(picture), chain(given_)) < 0.5 / 255


def test_the_rest_runs_as_written_on_the_type_that_it_expects(short):
    seen = []

    def note(value):
        seen.append(type(value))
        return value

    def join_depth(tensor):
        return torch.cat([tensor, torch.ones_like(tensor[:1])])

    chain = v1.Compose([v1.Resize(48), v1.Lambda(note), v1.ToTensor(), note, join_depth])
    with streampipe.Pipeline(short, transform=chain, batch_size=2, end=0.05) as pipe:
        (batch,) = pipe
    assert batch.tensor.shape == (2, 4, 48, 64) and set(seen) == {Image.Image, torch.Tensor}
    report = pipe.report().to_dict()
    assert [step["folded"] for step in report["transform"]] == [True, False, False, False, False]
    assert report["stages"]["preprocess:5 join_depth"]["count"] == 2


def test_to_source_survives_folded_and_colour_steps_and_says_when_it_cannot(short):
    lead = [v1.Resize(48), v1.CenterCrop(40)]
    frame = play(short, transform=v1.Compose([*lead, v1.RandomApply([v1.ColorJitter(0.3)]), v1.ToTensor()]), end=0.01)[
        0
    ][0]
    assert frame.to_source([[0, 0, 40, 40]]).tolist() == [[24, 8, 104, 88]]
    frame = play(short, transform=v1.Compose([*lead, v1.RandomRotation(8), v1.ToTensor()]), end=0.01)[0][0]
    with pytest.raises(streampipe.ConfigError, match="RandomRotation"):
        frame.to_source([[0, 0, 1, 1]])


@pytest.mark.parametrize(
    "steps",
    [
        [v1.RandomResizedCrop(16), v1.ColorJitter(0.5, 0.5), v1.ToTensor()],
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomCrop(16), v2.GaussianNoise()],
        [v1.Resize(16), v1.ToTensor(), lambda tensor: tensor + torch.randn_like(tensor) + random.random()],
    ],
)
def test_random_steps_draw_per_frame_and_repeat_under_a_seed(clip, steps):
    path = clip(None, [numbered(0)] * 24, options={"qp": "0"})

    def run(global_seed, **options):
        torch.manual_seed(global_seed)
        random.seed(0)
        # The caller draws too, as dropout would.
        return torch.cat(
            [b.tensor + 0 * torch.rand(1) for b in streampipe.Pipeline(path, transform=v1.Compose(steps), **options)]
        )

    first = run(1)
    assert len({frame.sum().item() for frame in first}) > 20
    assert torch.equal(first, run(1, batch_size=5)) and not torch.equal(first, run(2))
    assert torch.equal(run(1, seed=7), run(2, seed=7))


def test_a_callable_that_changes_shape_splits_the_batch(short):
    sizes = iter([4, 4, 6, 6, 6, 4])
    batches = list(
        streampipe.Pipeline(short, transform=lambda image: np.zeros((1, next(sizes))), batch_size=6, end=0.19)
    )
    assert [tuple(batch.tensor.shape) for batch in batches] == [(2, 1, 4), (3, 1, 6), (1, 1, 4)]


def test_an_error_in_a_transform_is_raised_in_the_callers_thread(short):
    with pytest.raises(ZeroDivisionError):
        list(streampipe.Pipeline(short, transform=lambda image: 1 / 0))
