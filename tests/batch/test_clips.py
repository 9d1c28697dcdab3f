import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import v2

import streampipe
from streampipe.preprocess.fitting import Fitter
from tests.support import RAW, adds_up
from tools.clips import number_in, numbered


def clips_of(source, **options):
    """Each clip's source and frame numbers, and the report's sources."""
    with streampipe.Pipeline(source, **RAW, **options) as pipe:
        rows = [row for batch in pipe for row in zip(batch.tensor, batch.clips, batch.frames, strict=True)]
    for tensor, frames, last in rows:
        assert [number_in(each) for each in tensor] == [frame.index for frame in frames] and last is frames[-1]
    return [(last.source, [frame.index for frame in frames]) for _, frames, last in rows], adds_up(pipe.report())


@settings(max_examples=25)
@given(st.integers(1, 25), st.none() | st.integers(1, 30), st.sampled_from([1, 2, 7]), st.integers(1, 4))
def test_clips_are_evenly_spaced_and_never_span_two_files(short, length, hop, step, batch_size):
    sources, chosen = {"a": short, "b": short}, list(range(0, 60, step))
    found, counts = clips_of(sources, clip=length, clip_hop=hop, fps=30 / step, batch_size=batch_size)
    expected = [chosen[first : first + length] for first in range(0, len(chosen) - length + 1, hop or length)]
    assert found == [(name, clip) for name in sources for clip in expected]
    assert counts["a"]["dropped"].get("unclipped", 0) == len(set(chosen).difference(*expected))


def test_a_clip_does_not_span_a_pause(clip):
    path = clip(None, 20, times_s=[number / 30 + 5 * (number >= 6) for number in range(20)])
    assert [frames[0] for _, frames in clips_of(path, clip=4)[0]] == [0, 6, 10, 14]


def test_overlapping_clips_preprocess_each_frame_once(short, monkeypatch):
    made, bind = [], Fitter.bind
    monkeypatch.setattr(
        Fitter, "bind", lambda fitter, item, *rest: made.append(item.index) or bind(fitter, item, *rest)
    )
    assert len(clips_of(short, clip=16, clip_hop=2)[0]) == 23 and sorted(made) == list(range(60))


@pytest.mark.parametrize("hop", [None, 1])
@pytest.mark.parametrize("step", [v2.RandomResizedCrop(16), v2.ColorJitter(0.5, 0.5), v2.RandomRotation(40)])
def test_a_clip_has_one_draw(step, hop):
    chain = v2.Compose([v2.Resize(32), step, v2.ToImage()])
    rows = torch.cat(
        [each.tensor for each in streampipe.Pipeline([numbered(0)] * 16, transform=chain, clip=4, clip_hop=hop)]
    )
    assert all((row == row[0]).all() for row in rows) and len({row.sum().item() for row in rows}) > len(rows) / 2


@pytest.mark.parametrize("options", [{"dtype": "float16"}, {"dtype": "bfloat16"}, {"layout": "channels_last"}])
def test_a_clip_is_its_frames(short, options):
    frames = torch.cat([batch.tensor for batch in streampipe.Pipeline(short, size=32, end=0.4, **options)])
    (batch,) = streampipe.Pipeline(short, size=32, end=0.4, clip=8, clip_hop=2, batch_size=3, **options)
    assert torch.equal(batch.tensor, torch.stack([frames[first : first + 8] for first in (0, 2, 4)]))


def test_paced_files_and_cameras(short, server, camera_clip):
    assert [frames[-1] for _, frames in clips_of(short, clip=5, realtime=True, end=0.55)[0]] == [4, 9, 14]
    server.publish("cam", camera_clip)
    with streampipe.Pipeline(server.url("cam"), **RAW, clip=8, clip_hop=4) as pipe:
        for batch in [next(pipe) for _ in range(6)]:
            assert set(np.diff([number_in(frame) for frame in batch.tensor[0]]) % 300) == {1}
    adds_up(pipe.report())


def test_a_model_gets_clips(short):
    def model(clips):
        return [{"extra": {"last": number_in(each[-1])}} for each in clips]

    pipe = streampipe.Pipeline(short, **RAW, clip=20, batch_size=2, model=model)
    assert [result.extra["last"] for batch in pipe for result in batch.results] == [19, 39, 59]
