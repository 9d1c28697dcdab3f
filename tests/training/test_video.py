"""``Video`` must give exactly the frames of the full pass."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import streampipe
from streampipe.decode.decoder import Decoder
from tests.sources.file.test_decoding import FRAMES, are_exact, kind  # noqa: F401
from tests.support import RAW, ffmpeg, numbers, play, times_s
from tests.web import serving
from tools.clips import number_in


def indices(batch):
    return [frame.index for frame in batch.frames]


def test_any_frames_of_any_kind_of_file(kind):  # noqa: F811
    path, reference = kind
    video, draws = streampipe.Video(path, **RAW), np.random.default_rng(0)
    assert (len(video), video.size) == (FRAMES, (96, 128))
    assert (video.duration_s, video.fps) == pytest.approx((5, 30), abs=0.02)
    for wanted in [0], [149], [11, 12, 13], [23, 47, 48, 140], *draws.integers(0, FRAMES, (4, 9)).tolist():
        batch = video[wanted]
        assert indices(batch) == [number_in(row) for row in batch.tensor] == wanted
        assert are_exact(batch.frames, reference)
        assert [frame.time_s for frame in batch.frames] == pytest.approx(np.divide(wanted, 30), abs=0.002)
    for tolerance_s in 0, 0.1, 5:
        batch = video.sample(6, tolerance_s=tolerance_s)
        assert are_exact(batch.frames, reference) and indices(batch) == sorted(set(indices(batch)))
        assert np.abs(indices(batch) - np.linspace(0, 149, 6)).max() <= 30 * tolerance_s + 1


def test_every_video_of_the_corpus(corpus):
    for path in sorted((corpus / "formats").iterdir()):
        if path.name.startswith(("av1", "h264", "hevc", "mpeg", "vp9", "gif")):
            whole, video = list(streampipe.Pipeline(path, size=64)), streampipe.Video(path, size=64)
            batch = video.sample(7)
            assert len(video) == len(whole), path.name
            for row, frame in zip(batch.tensor, batch.frames, strict=True):
                theirs = whole[frame.index]
                assert torch.equal(row, theirs.tensor[0]) and frame.time_s == pytest.approx(theirs.frames[0].time_s), (
                    path
                )


def test_ways_to_ask(short):
    video = streampipe.Video(short, size=32)
    assert indices(video[40]) == [40] and video[40].tensor.shape == (1, 3, 32, 32)
    assert indices(video[-1]) == [59] and indices(video[np.int64(3)]) == indices(video[torch.tensor(3)]) == [3]
    assert indices(video[torch.tensor([50, 3, 3])]) == [50, 3, 3] and indices(video[50:10:-15]) == [50, 35, 20]
    assert video[[]].tensor.shape == video[70:].tensor.shape == (0, 3, 32, 32)
    assert indices(video.at([1.0, 0.999, 0, 1.999])) == [30, 29, 0, 59] and indices(video.at(0.1)) == [3]
    assert indices(video.sample(1)) == [29] and indices(video.sample(3)) == [0, 29, 59] and len(video.sample(99)) == 99
    assert indices(video.sample(4, tolerance_s=0.4)) == [0, 20, 40, 50]
    assert [indices(batch)[0] for batch in video] == list(range(60))


@pytest.mark.parametrize("options", [{"bf": "0"}, {}])
def test_times_in_a_file_of_variable_rate(clip, options):
    times_s = np.cumsum([0, *np.random.default_rng(1).choice([0.02, 0.05, 0.4], 79)])
    video = streampipe.Video(clip(None, 80, times_s=times_s, options={"g": "10", **options}))
    asked_s = np.linspace(0, times_s[-1], 23) + 0.001
    assert numbers(video.at(asked_s).frames) == [int((times_s <= each).sum()) - 1 for each in asked_s]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda video: video[60], "short.mp4: has no frame 60, as it has 60"),
        (lambda video: video[[0, -61]], "no frame -61"),
        (lambda video: video.at(2.0), "no frame at 2 s, as it lasts 2 s"),
        (lambda video: video.at([1, -0.1]), "no frame at -0.1 s"),
        (lambda video: video.at(float("nan")), "no frame at nan"),
        (lambda video: video[1.5], "use at"),
        (lambda video: video.sample(0), "count"),
        (lambda video: video.sample(2, tolerance_s=-1), "tolerance_s"),
    ],
)
def test_what_is_not_there_is_refused(short, ask, message):
    with pytest.raises(streampipe.ConfigError, match=message):
        ask(streampipe.Video(short))


def test_bad_sources_are_refused(short, tmp_path):
    for source, kind_of_error, message in [
        (tmp_path / "none.mp4", streampipe.SourceError, "no such file"),
        (b"not a video" * 99, streampipe.SourceError, "not a video"),
        ("rtsp://user:secret@127.0.0.1:1/a", streampipe.ConfigError, "one video file"),
    ]:
        with pytest.raises(kind_of_error, match=message) as raised:
            streampipe.Video(source)
        assert "secret" not in str(raised.value)
    with pytest.raises(streampipe.ConfigError, match="fps"):
        streampipe.Video(short, fps=2)


def test_bytes_file_objects_and_urls(short):
    with serving(short.parent) as url, short.open("rb") as file:
        for source in short.read_bytes(), io.BytesIO(short.read_bytes()), file, f"{url}/short.mp4":
            video = pickle.loads(pickle.dumps(streampipe.Video(source)))
            assert numbers(video[[55, 4]].frames) == [55, 4] and len(video.sample(3, tolerance_s=1)) == 3


class Numbers(torch.utils.data.Dataset):
    def __init__(self, video):
        self.video = video

    def __getitem__(self, index):
        return number_in(self.video[index].tensor[0])


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_in_workers_and_threads(short, context):
    dataset, order = Numbers(streampipe.Video(short, **RAW)), np.random.default_rng(0).permutation(60).tolist()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(dataset.__getitem__, range(60))) == list(range(60))
    loader = torch.utils.data.DataLoader(dataset, None, sampler=order, num_workers=2, multiprocessing_context=context)
    assert list(loader) == order


def test_only_what_is_needed_is_decoded(clip, monkeypatch):
    path, fed, feed = clip(None, 600, options={"g": "100", "bf": "0", "sc_threshold": "0"}), [], Decoder.feed
    monkeypatch.setattr(Decoder, "feed", lambda *arguments: fed.append(1) or feed(*arguments))
    video = streampipe.Video(path, size=32)

    def cost(work):
        fed.clear()
        work()
        return len(fed)

    assert not fed and cost(lambda: video[[310, 505]]) == 11 + 6
    assert cost(lambda: video.at([10.4, 16.9], tolerance_s=1)) == 2
    assert cost(lambda: [video[index] for index in range(600)]) < 1200
    frames, _ = play(path, fps=0.29, tolerance_s=1)
    assert numbers(frames) == [frame.index for frame in frames] == list(range(0, 600, 100))


def test_a_copy_that_was_cut_between_b_frames_is_listed_rightly_from_its_index(clip, tmp_path):
    whole = clip(None, 400, options={"x264-params": "keyint=40:scenecut=0:bframes=3:b-adapt=0"})
    ffmpeg("-i", whole, "-frames:v", 386, "-c", "copy", cut := tmp_path / "cut.mp4")
    true_s = np.array(times_s(cut)) - times_s(cut)[0]
    assert true_s[-1] - true_s[-2] > 0.1
    video = streampipe.Video(cut, size=16)
    assert video.at(true_s[-1] - 0.01).frames[0].index == 384
    assert video.duration_s > true_s[-1] and video._listing.is_from_index
