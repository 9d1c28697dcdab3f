"""What is built on frames works with those that are on the card, and fetches none of them at full size."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import streampipe
from streampipe.decode.card.engines import Card
from streampipe.picture import CardPicture

pytestmark = pytest.mark.cuda
ON_CARD = {"device": "cuda", "decoder": "nvdec"}


@pytest.fixture(autouse=True)
def only_trials_fetch_planes(monkeypatch):
    fetched, tensors_of = [], Card.tensors_of
    monkeypatch.setattr(
        Card, "tensors_of", lambda card, frame: fetched.append(frame.key_frame) or tensors_of(card, frame)
    )
    yield
    assert fetched and len(fetched) <= 4 and all(fetched)


def both(source, **options):
    ours = list(streampipe.Pipeline(source, **ON_CARD, **options))
    assert all(isinstance(frame.picture, CardPicture) for batch in ours for frame in batch.frames)
    return zip(ours, streampipe.Pipeline(source, **options), strict=True)


def are_close(ours, theirs):
    return ours.is_cuda and (ours.cpu() - theirs).abs().max() <= 1 / 255


def brightness_as_score(tensor):
    boxes = torch.tensor([[20.0, 40, 90, 100]], device=tensor.device)
    return [{"boxes": boxes, "scores": 0.5 + each.mean()[None] / 2, "labels": [1]} for each in tensor]


def test_the_model_runs_on_a_stream_of_its_own(camera_clip):
    streams = set()
    model = lambda tensor: streams.add(torch.cuda.current_stream())  # noqa: E731
    assert len(list(streampipe.Pipeline(camera_clip, **ON_CARD, model=model, batch_size=30))) == 10
    assert len(streams) == 1 and torch.cuda.default_stream() not in streams


@pytest.mark.parametrize("options", [{}, {"tiles": 128}, {"detect_every": 5}, {"motion": True}])
def test_results_are_those_of_the_cpu(camera_clip, options):
    for ours, theirs in both(camera_clip, model=brightness_as_score, size=128, end=2, batch_size=4, **options):
        for own, other in zip(ours.results, theirs.results, strict=True):
            assert own.carried == other.carried and np.allclose(own.scores, other.scores, atol=0.01)
            assert np.allclose(own.boxes, other.boxes, atol=1)


def test_crops(camera_clip):
    boxes = [[[10, 20, 110, 90], [200, 100, 320, 240]]] * 4
    for ours, theirs in both(camera_clip, end=0.4, batch_size=4):
        assert are_close(ours.crops(boxes, 64).tensor, theirs.crops(boxes, 64).tensor)


@pytest.mark.parametrize("hop", [8, 2])
def test_clips(camera_clip, hop):
    for ours, theirs in both(camera_clip, size=64, clip=8, clip_hop=hop, batch_size=2, end=2):
        assert are_close(ours.tensor, theirs.tensor)


def test_random_geometry(camera_clip):
    steps = [v2.RandomResizedCrop(64), v2.RandomHorizontalFlip(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    for ours, theirs in both(camera_clip, transform=v2.Compose(steps), seed=1, batch_size=8, end=1):
        assert are_close(ours.tensor, theirs.tensor)


def test_video(camera_clip):
    wanted = [200, 3, 77, 77, 299]
    ours, theirs = (streampipe.Video(camera_clip, size=64, **options)[wanted] for options in (ON_CARD, {}))
    assert are_close(ours.tensor, theirs.tensor)
