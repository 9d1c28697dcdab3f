"""What a batch holds on to, and copies of it."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image

import streampipe
from tests.sources.file.test_decoding import kind  # noqa: F401
from tests.support import SAMPLE, numbers, play, python
from tools.clips import numbered


@pytest.fixture
def every_batch_is_large(monkeypatch):
    monkeypatch.setattr("streampipe.sources.file.workers._PICTURE_BYTES_PER_BATCH", 0)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda batch: pickle.loads(pickle.dumps(batch))])
@pytest.mark.parametrize("source", ["video", "rotated", "image", "cached", "pictures"])
def test_a_batch_can_be_copied(short, clip, tmp_path, source, duplicate):
    Image.fromarray(numbered(3)).save(image := tmp_path / "a.jpg")
    rotated = clip(None, 3, pix_fmt="yuv420p10le", prepare=lambda stream: stream.set_display_rotation(90))
    given = {"rotated": rotated, "image": image, "pictures": [numbered(1)[..., ::-1]]}.get(source, short)
    for _ in range(2):
        batch, *_ = streampipe.Pipeline(given, size=32, batch_size=3, cache=tmp_path if source == "cached" else None)
    twin = duplicate(batch)
    assert torch.equal(twin.tensor, batch.tensor)
    for ours, theirs in zip(twin.frames, batch.frames, strict=True):
        assert (repr(ours), ours.path, ours.placement) == (repr(theirs), theirs.path, theirs.placement)
        assert np.array_equal(ours.image(), theirs.image())


@pytest.mark.parametrize("options", [{}, {"fps": 7, "start": 1.1}])
def test_frames_that_let_go_of_their_pictures_give_the_same_ones(kind, options, request):  # noqa: F811
    kept, _ = play(kind[0], **options)
    request.getfixturevalue("every_batch_is_large")
    pairs = list(zip(play(kind[0], **options)[0], kept, strict=True))
    for light, heavy in pairs + random.Random(0).sample(pairs, 10):
        assert np.array_equal(light.image(), heavy.image())


def test_they_do_not_need_the_file_again(clip, tmp_path, every_batch_is_large):
    Image.fromarray(numbered(9)).save(image := tmp_path / "a.jpg")
    frames, _ = play([video := clip(None, 5), image])
    video.unlink(), image.unlink()
    assert [frame.picture.nbytes for frame in frames] == [0] * 6
    assert numbers(frames) == [0, 1, 2, 3, 4, 9]


def test_a_large_batch_of_1080p_takes_a_few_tensors_of_memory():
    code = """
import resource, sys, streampipe
pipe = streampipe.Pipeline([sys.argv[1]] * 6, size=224, batch_size=256, workers=2)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for batch in pipe:
    pass
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1000)
"""
    assert int(python(code, SAMPLE)) < 256 * 1080 * 1920 * 1.5 / 1e6  # less than one batch's pictures alone


def test_a_batch_past_the_limit_is_refused_when_the_first_picture_shows_its_size():
    with pytest.raises(streampipe.ConfigError, match="over the limit of 8 GB"):
        next(streampipe.Pipeline(SAMPLE, size=None, batch_size=4096))
