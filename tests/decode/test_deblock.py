import re

import numpy as np
import pytest

import streampipe
from streampipe.budgets.shedding import Shedder
from streampipe.runtime.state import SourceState
from tests.support import ffmpeg, luma, one_decoder, play

SIZE = 144, 256


@pytest.fixture(params=["libx264", "libx265"])
def coarse(request, tmp_path):
    """A clip that is compressed enough to need its filters, with its luma as the ffmpeg program gives it without."""
    path = tmp_path / "coarse.mp4"
    settings = "-x265-params", "log-level=none:open-gop=0", "-g", 10, "-crf", 38, "-pix_fmt", "yuv420p"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=256x144:30", "-frames:v", 60, "-c:v", request.param, *settings, path)
    data = ffmpeg("-skip_loop_filter", "all", "-i", path, "-vf", "extractplanes=y", "-f", "rawvideo", "-")
    return path, np.frombuffer(data, np.uint8).reshape(-1, *SIZE)


@pytest.mark.parametrize("workers", [1, 3])
def test_without_deblocking_frames_are_ffmpegs_own_without_it(coarse, workers):
    path, rough = coarse
    frames, _ = play(path, deblock=False, workers=workers)
    assert np.array_equal([luma(frame) for frame in frames], rough)
    assert not np.array_equal(one_decoder(path), rough)
    assert np.array_equal(luma(streampipe.Video(path, deblock=False)[37].frames[0]), rough[37])


def test_a_cache_keeps_the_two_apart(coarse, tmp_path):
    def tensors(**options):
        return np.concatenate([batch.tensor for batch in streampipe.Pipeline(coarse[0], size=256, **options)])

    exact = tensors(cache=tmp_path / "cache")
    assert not np.array_equal(tensors(cache=tmp_path / "cache", deblock=False), exact)


@pytest.mark.parametrize("is_live", [True, False])
def test_a_degraded_source_changes_decoder_at_a_keyframe_and_back_with_no_frame_lost(coarse, is_live):
    path, rough = coarse
    exact, kinds = one_decoder(path), ""
    source = streampipe.Source(path, live=is_live)
    with streampipe.Pipeline(source, size=16, realtime=True, budgets={"total": "10s"}) as pipe:
        for batch in pipe:
            (frame,), (state,) = batch.frames, pipe.source_states
            state.is_rough = 3 <= frame.index < 25
            assert state.can_roughen
            is_exact = np.array_equal(luma(frame), exact[frame.index])
            kinds += "e" if is_exact else "r" if np.array_equal(luma(frame), rough[frame.index]) else "?"
    assert re.fullmatch(r"(e{10})+(r{10})+(e{10})+", kinds) and len(kinds) == 60


def test_deblocking_is_the_first_thing_given_up_and_the_last_given_back():
    steps, now_s = [], 0.0
    shedder = Shedder(lambda state, _: steps.append((state.name, state.shed_level, state.is_rough)))
    shedder.states = [SourceState(name, can_roughen=True) for name in "ab"]
    while len(steps) < 3:
        shedder.observe(now_s := now_s + 0.01, 3)
    while now_s < 60:
        shedder.observe(now_s := now_s + 0.01, 0.1)
    assert steps == [("a", 0, True), ("b", 0, True), ("a", 1, True), ("a", 0, True), ("a", 0, False), ("b", 0, False)]
