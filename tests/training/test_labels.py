"""Datasets to train on: labels, lengths, shuffling, even ranks and clips."""

import pickle
from collections import Counter
from pathlib import Path

import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import streampipe
from tests.support import RAW, command
from tools.clips import number_in, numbered, write_clip


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Each shows its own name."""
    root = tmp_path_factory.mktemp("photos")
    for number in range(121):
        folder = root / ("Dog" if number < 50 else "cat" if number < 110 else "cat/kittens")
        folder.mkdir(exist_ok=True)
        Image.fromarray(numbered(number, 32, 64)).save(folder / f"{number}.{'png' if number % 3 else 'JPG'}")
    (root / "cat/notes.txt").write_text("x")
    return root


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    for name, frames in {"run/a.mp4": 50, "run/b.mkv": 33, "walk/a.mp4": 90, "walk/tiny.mp4": 3}.items():
        (root / name).parent.mkdir(exist_ok=True)
        write_clip(root / name, frames, options={"g": "12"})
    return root


def labelled(samples):
    samples = list(samples)
    assert all(number_in(sample["image"]) == int(Path(sample["path"]).stem) for sample in samples)
    return sorted((sample["path"], sample["label"]) for sample in samples)


@pytest.mark.parametrize("shuffle", [False, True])
def test_folders_are_read_as_imagefolder_reads_them(photos, shuffle):
    dataset, theirs = streampipe.FrameDataset(photos, labels="folder", shuffle=shuffle, **RAW), ImageFolder(photos)
    assert (dataset.classes, len(dataset), labelled(dataset)) == (theirs.classes, 121, sorted(theirs.samples))


def test_other_ways_to_label(photos):
    def labels(source, how):
        return Counter(sample["label"] for sample in streampipe.FrameDataset(source, labels=how, size=8))

    assert labels(photos / "*/*", "folder") == labels([photos / "cat/*", photos / "Dog"], "folder") == {0: 50, 1: 60}
    assert labels(photos / "*/*", {"Dog": "dog", "cat": "cat", "1.png": "one"}) == {"dog": 49, "cat": 60, "one": 1}
    assert labels(photos / "Dog", lambda path: int(path.stem) % 2) == {0: 25, 1: 25}
    with pytest.raises(streampipe.ConfigError, match=r"50\.png: labels has no entry"):
        labels(photos / "*/*", {"Dog": 0})
    with pytest.raises(streampipe.SourceError, match="a folder for each class"):
        labels(photos / "Dog", "folder")


def test_an_empty_class_folder_is_named_and_a_hidden_one_is_no_class(photos, tmp_path):
    (tmp_path / "Dog").symlink_to(photos / "Dog")
    (tmp_path / ".ipynb_checkpoints").mkdir()
    assert streampipe.FrameDataset(tmp_path, labels="folder").classes == ["Dog"]
    (tmp_path / "fish").mkdir()
    with pytest.raises(streampipe.SourceError, match="fish: this class folder has no"):
        streampipe.FrameDataset(tmp_path, labels="folder")


@pytest.mark.parametrize("workers", [0, 2])
def test_images_are_shuffled_fully_and_keep_their_source_and_index(photos, workers, monkeypatch):
    monkeypatch.setattr("streampipe.training.shuffling._LONGEST_BUFFER", 2)
    dataset = streampipe.FrameDataset(photos, labels="folder", shuffle=True, size=8, seed=0)
    batches = list(DataLoader(dataset, 10, num_workers=workers, drop_last=True))
    assert all(len(batch["label"].unique()) == 2 for batch in batches)
    plain = streampipe.FrameDataset(photos, labels="folder", size=8)
    ours, theirs = ({(s["path"], s["source"], s["index"], s["time_s"]) for s in each} for each in (dataset, plain))
    assert ours == theirs


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "fps": 7}, {"clip": 8, "clip_hop": 3, "shuffle": True}])
def test_ranks_get_equal_numbers_of_samples_and_of_batches(photos, videos, workers, options):
    def epoch(**place):
        dataset = streampipe.FrameDataset([videos, photos], labels="folder", size=8, **options, **place)
        batches = list(DataLoader(dataset, 4, num_workers=workers))
        keys = [key for batch in batches for key in zip(batch["path"], batch["index"].tolist(), strict=True)]
        assert len(keys) == len(dataset)
        return keys, len(batches)

    whole, shares = epoch()[0], [epoch(rank=rank, world_size=3) for rank in range(3)]
    assert len({(len(keys), batches) for keys, batches in shares}) == 1 and len(shares[0][0]) == -(-len(whole) // 3)
    assert {key for keys, _ in shares for key in keys} == set(whole) and len(set(whole)) == len(whole)


def test_set_epoch_deals_the_ranks_other_images(photos):
    def paths(rank, epoch):
        dataset = streampipe.FrameDataset(photos, labels="folder", shuffle=True, size=8, rank=rank, world_size=2)
        dataset.set_epoch(epoch)
        return {sample["path"] for sample in dataset}

    assert len(paths(0, 1) | paths(1, 1)) == 121 and 15 < len(paths(0, 0) & paths(0, 1)) < 45


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("cached", [False, True])
def test_random_clips(videos, tmp_path, caplog, count, cached):
    cache = {"cache": tmp_path} if cached else {}
    dataset = streampipe.FrameDataset(videos, labels="folder", clip=4, fps=15, clips_per_video=count, **RAW, **cache)
    epochs = [list(dataset) for _ in range(3)]
    for samples in epochs:
        assert len(samples) == len(dataset) == 4 * count and len({sample["path"] for sample in samples}) == 4
        for sample in samples:
            shown = [number_in(frame) for frame in sample["image"]]
            expected = [0, 2, 2, 2] if "tiny" in sample["path"] else list(range(shown[0], shown[0] + 8, 2))
            assert shown == sample["indices"].tolist() == expected
            assert dataset.classes[sample["label"]] == Path(sample["path"]).parent.name
    assert len({tuple(sample["index"] for sample in samples) for samples in epochs}) > 1
    assert "tiny.mp4: is shorter than a clip" in caplog.text


def test_a_bad_file_is_named_on_every_rank_after_the_rest(videos, tmp_path):
    (bad := tmp_path / "bad.mp4").write_bytes(b"x" * 999)
    for rank in range(2):
        dataset, seen = streampipe.FrameDataset([bad, videos / "run"], size=8, rank=rank, world_size=2), []
        with pytest.raises(streampipe.SourceError, match=r"bad\.mp4"):
            seen.extend(dataset)
        assert len(seen) == len(dataset) == 42


def test_a_pack_keeps_paths_and_labels(photos, tmp_path):
    assert (
        command("pack", photos, "--labels", "folder", "--size", "32x64", "--output", tmp_path / "pack").returncode == 0
    )
    theirs, pack = ImageFolder(photos), pickle.loads(pickle.dumps(streampipe.Pack(tmp_path / "pack", **RAW)))
    as_source = streampipe.FrameDataset(tmp_path / "pack", shuffle=True, **RAW)
    assert labelled(pack) == labelled(as_source) == sorted(theirs.samples)
    assert pack.classes == as_source.classes == theirs.classes
    relabelled = pickle.loads(pickle.dumps(streampipe.Pack(tmp_path / "pack", labels=lambda path: int(path.stem))))
    assert torch.equal(next(iter(DataLoader(relabelled, 3)))["label"], torch.arange(3))
