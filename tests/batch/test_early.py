"""Tensors made on the decoding threads are those that the plain way makes."""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import v2

import streampipe
from streampipe.batch import early
from streampipe.picture import DeferredPicture
from streampipe.sources.file import strategy
from tests.support import adds_up, ffmpeg, numbers
from tools.clips import number_in, write_clip

SHORT_GOPS = {"g": "10", "sc_threshold": "0"}
PLAIN = {"budgets": {"total": "1000s"}}  # With a budget, frames wait as planes.


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("early")
    open_gops = {"x265-params": "keyint=12:min-keyint=12:scenecut=0:open-gop=1"}
    made = {
        "b-frames": write_clip(folder / "b.mp4", 47, options=SHORT_GOPS),
        "another size": write_clip(folder / "wide.mp4", 33, (96, 192), options=SHORT_GOPS),
        "open GOPs": write_clip(folder / "open.mp4", 50, codec="libx265", options=open_gops),
        "without PTS": write_clip(folder / "plain.avi", 21, options=SHORT_GOPS),
        "raw": write_clip(folder / "raw.h264", 38, options=SHORT_GOPS),
        "raw, open GOPs": write_clip(folder / "raw.hevc", 40, codec="libx265", options=open_gops),
        "one frame": write_clip(folder / "one.mp4", 1),
        "damaged": write_clip(folder / "damaged.ts", 60, options=SHORT_GOPS),
    }
    data = made["damaged"].read_bytes()
    middle = len(data) // 376 * 188
    made["damaged"].write_bytes(data[:middle] + data[middle + 3 * 188 :])
    return made


def run(sources, touch=lambda *_: None, **options):
    """Every frame's tensor, by its source and index; the frames; and the counts."""
    tensors, frames = {}, []
    with streampipe.Pipeline(sources, **{"size": 32, "workers": 2, **options}) as pipe:
        try:
            for batch in pipe:
                for tensor, frame in zip(batch.tensor, batch.frames, strict=True):
                    tensors[frame.source, frame.index] = tensor.clone()
                frames += batch.frames
                touch(batch, len(frames))
        except streampipe.SourceError:
            pass
    counts = {name: (source["delivered"], source["dropped"]) for name, source in adds_up(pipe.report()).items()}
    return tensors, frames, counts


def assert_same(ours, plain):
    assert ours[2] == plain[2] and ours[0].keys() == plain[0].keys()
    assert [key for key, tensor in plain[0].items() if not torch.equal(ours[0][key], tensor)] == []


def made_early(frames):
    return sum(isinstance(frame.picture, DeferredPicture) for frame in frames)


@pytest.mark.parametrize("batch_size", [1, 4, 7])
def test_an_ordinary_file_takes_this_way_and_the_plain_way_is_another(short, batch_size):
    assert made_early(run(short, batch_size=batch_size)[1]) == 60
    assert made_early(run(short, batch_size=batch_size, **PLAIN)[1]) == 0


@settings(max_examples=60)
@given(
    data=st.data(),
    options=st.fixed_dictionaries(
        {"batch_size": st.sampled_from([1, 2, 3, 8, 50]), "workers": st.integers(1, 4)},
        optional={
            "size": st.sampled_from([None, (24, 40), 200]),
            "dtype": st.sampled_from(["uint8", "float16"]),
            "layout": st.just("hwc"),
            "start": st.just(0.43),
            "end": st.just(1.21),
            "fps": st.sampled_from([12, 30]),
        },
    ),
)
def test_any_mix_of_files_gives_the_plain_tensors(files, data, options):
    names = data.draw(st.lists(st.sampled_from(list(files)), min_size=1, max_size=4, unique=True))
    paths = [files[name] for name in names]
    assert_same(run(paths, **options), run(paths, **options, **PLAIN))


@settings(max_examples=50)
@given(
    data=st.data(),
    options=st.fixed_dictionaries(
        {"clip": st.sampled_from([2, 5, 16]), "batch_size": st.integers(1, 3), "workers": st.integers(1, 3)},
        optional={
            "clip_hop": st.sampled_from([1, 5, 7]),
            "layout": st.sampled_from(["hwc", "channels_last"]),
            "start": st.just(0.43),
        },
    ),
)
def test_any_mix_of_files_gives_the_plain_clips(files, data, options):
    names = data.draw(st.lists(st.sampled_from(list(files)), min_size=1, max_size=3, unique=True))
    paths = [files[name] for name in names]
    assert_same(run(paths, lambda batch, _: batch.tensor.fill_(-7), **options), run(paths, **options, **PLAIN))


@pytest.mark.parametrize("hop", [None, 3])
@pytest.mark.parametrize("keyframes", ["10", "1000"])
def test_a_clip_waits_as_tensors_and_still_has_its_pictures(clip, keyframes, hop):
    path = clip(None, 30, options=SHORT_GOPS | {"g": keyframes})
    clips = [batch.clips[0] for batch in streampipe.Pipeline(path, size=32, clip=6, clip_hop=hop, workers=2)]
    assert [made_early(frames) for frames in clips] == [6] * len(clips)
    assert list(map(numbers, clips)) == [list(range(first, first + 6)) for first in range(0, 25, hop or 6)]


@pytest.mark.parametrize("options", [{}, {"clip_hop": 3}, {"fps": 12}, {"clips_per_video": 1}, {"clips_per_video": 4}])
def test_a_datasets_clips_are_the_plain_frames(files, options):
    paths = [path for name, path in files.items() if name != "damaged"]
    plain, count = run(paths, **PLAIN)[0], 0
    for sample in streampipe.FrameDataset(paths, size=32, clip=5, seed=1, **options):
        frames = [plain[sample["source"], index] for index in sample["indices"].tolist()]
        count += 1
        assert torch.equal(sample["image"], torch.stack(frames))
        sample["image"].fill_(-7)
    assert count >= len(paths)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_a_folder_read_in_turn_gives_the_plain_tensors(files, batch_size):
    folder = files["damaged"].parent
    assert_same(run(folder, batch_size=batch_size), run(folder, batch_size=batch_size, **PLAIN))


def test_a_random_transform_draws_the_same_for_a_seed(short):
    steps = v2.Compose([v2.RandomResizedCrop(32), v2.RandomHorizontalFlip(), v2.ToImage()])
    options = {"size": None, "transform": steps, "seed": 3, "batch_size": 4}
    ours = run(short, **options)
    assert made_early(ours[1]) == 60
    assert_same(ours, run(short, **options, **PLAIN))


def test_a_caller_may_write_to_its_tensors(short):
    """The padding too, which the next user of that memory must write again."""
    ours = run(short, lambda batch, _: batch.tensor.fill_(-7), batch_size=4)
    assert_same(ours, run(short, batch_size=4, **PLAIN))


def test_pictures_come_in_any_order_after_the_run_and_the_file_are_gone(clip):
    path = clip(None, 35, options=SHORT_GOPS)
    frames = run(path, batch_size=3)[1]
    path.unlink()
    order = np.random.default_rng(0).permutation(35).tolist()
    assert made_early(frames) == 35 and numbers(frames[index] for index in order) == order


@pytest.mark.parametrize("name", ["raw", "raw, open GOPs"])
@pytest.mark.parametrize("options", [{}, {"start": 0.43, "end": 1.1}, {"end": 0.75}])
def test_frames_that_are_matched_by_counting_find_their_own_pictures(files, name, options):
    frames = run(files[name], **options)[1][::-1]
    assert numbers(frames) == [frame.index for frame in frames]
    assert made_early(frames) == len(frames) > 0 or name != "raw"


def test_b_frames_that_were_copied_into_an_mp4_without_their_order(files, tmp_path):
    """Its edit list then hides the first packets."""
    ffmpeg("-i", files["raw"], "-c", "copy", path := tmp_path / "a.mp4")
    ours, plain = run(path), run(path, **PLAIN)
    assert_same(ours, plain)
    assert made_early(ours[1]) == len(plain[1]) and numbers(ours[1][::-1]) == numbers(plain[1][::-1])


def test_a_picture_that_was_asked_for_is_kept(short):
    frames = run(short)[1]
    picture, first = frames[0].picture, frames[0].picture.whole()
    assert numbers(frames) == list(range(60))
    assert isinstance(picture, DeferredPicture) and picture.whole() is first


@pytest.mark.parametrize(("size", "is_split"), [(32, True), (200, False)])
def test_long_gops_are_split_if_their_tensors_fit_where_their_planes_do_not(short, monkeypatch, size, is_split):
    monkeypatch.setattr(strategy, "READ_AHEAD_BYTES", 9 * 96 * 128 * 3 // 2)
    ours = run(short, size=size)  # six GOPs, for two decoders
    assert made_early(ours[1]) == 60 * is_split
    assert_same(ours, run(short, size=size, **PLAIN))


def test_a_caller_who_wants_pictures_soon_gets_them_without_a_second_decode(clip):
    path = clip(None, 1500, options=SHORT_GOPS | {"preset": "ultrafast"})
    shown = []
    _, frames, _ = run(path, lambda batch, _: shown.append(number_in(batch.frames[0].image())))
    assert shown == list(range(1500)) and 0 < made_early(frames) < 750 and not made_early(frames[750:])


@pytest.mark.parametrize("size", [640, 32])
def test_tensors_larger_than_their_planes_do_not_wait_in_their_place(short, size, monkeypatch):
    monkeypatch.setattr(early, "_MOST_BATCH_BYTES", 1 << 30 if size == 640 else 8 * 3 * 32 * 32 * 4 - 1)
    assert made_early(run(short, size=size, batch_size=8)[1]) == 0


def test_a_region_outside_the_picture_is_still_an_error_that_names_the_file(short):
    with pytest.raises(streampipe.StreamPipeError, match=r"short\.mp4.*roi"):
        list(streampipe.Pipeline(streampipe.Source(short, roi=(500, 500, 600, 600)), size=32))


def test_readers_side_by_side_never_get_the_same_row():
    """An address that proves to be a file has a reader of its own."""
    maker, interval_s = early.EarlyMaker(None, 8, None, for_clips=False), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as readers:
            shares = list(readers.map(lambda _: [maker.next_row() for _ in range(20_000)], range(4)))
    finally:
        sys.setswitchinterval(interval_s)
    assert len({row for share in shares for row in share}) == 80_000


def test_looped_files_give_the_plain_tensors(files):
    paths, seen = [files["b-frames"], files["without PTS"]], 0
    plain, lengths = run(paths, **PLAIN)[0], {"b.mp4": 47, "plain.avi": 21}
    with streampipe.Pipeline([streampipe.Source(path, loop=True) for path in paths], size=32, batch_size=4) as pipe:
        for batch in itertools.islice(pipe, 100):
            for tensor, frame in zip(batch.tensor, batch.frames, strict=True):
                assert torch.equal(tensor, plain[frame.source, frame.index % lengths[frame.source]])
                seen += 1
    assert seen >= 100  # A paced batch may leave before it is full.
