import dataclasses
import json
import os
import subprocess
import sys

import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import streampipe
from streampipe.options.pipeline import Options
from streampipe.sources.file.shards import RoundRobinShard
from streampipe.sources.resolve import resolve
from tests.sources.file.test_decoding import FRAMES, are_exact, kind  # noqa: F401
from tests.support import RAW, play
from tools.clips import number_in, numbered


@pytest.mark.parametrize("options", [{}, {"fps": 7}, {"start": 2.7, "end": 4.6}])
def test_the_parts_of_a_file_give_exactly_its_frames(kind, options):  # noqa: F811
    path, reference = kind
    (entry,) = resolve(path, Options(**options))
    whole = [(frame.index, frame.time_s) for frame in play(path, **options)[0]]
    for parts in (
        [RoundRobinShard(i, 3) for i in range(3)],
        entry.cut(Options(**options), [0], lambda frames, _: frames >= 20) or [None],
    ):
        frames = [frame for part in parts for frame in play([dataclasses.replace(entry, shard=part)], **options)[0]]
        assert sorted((frame.index, frame.time_s) for frame in frames) == whole and are_exact(frames, reference)


@pytest.fixture
def sources(short, clip, tmp_path):
    (folder := tmp_path / "images").mkdir()
    for number in range(7):
        Image.fromarray(numbered(number)).save(folder / f"{number}.png")
    paths = [short, folder, clip("long.mp4", 300, options={"g": "12"}), *(clip(f"tiny{i}.mp4", 2) for i in range(5))]
    return paths, sorted(
        (path.name, index) for path, count in zip(paths, [60, 7, 300] + [2] * 5, strict=True) for index in range(count)
    )


def keys(samples):
    samples = list(samples)
    assert all(number_in(sample["image"]) == sample["index"] for sample in samples)
    return [(sample["source"], sample["index"]) for sample in samples]


@pytest.mark.parametrize(("workers", "context"), [(0, None), (2, "fork"), (2, "spawn")])
def test_every_frame_comes_once_an_epoch_across_workers_and_ranks(sources, workers, context):
    paths, expected = sources
    datasets = [
        streampipe.FrameDataset(paths, **RAW, shuffle=True, rank=rank, world_size=2, even=False) for rank in range(2)
    ]
    loaders = [
        DataLoader(each, None, num_workers=workers, multiprocessing_context=context, persistent_workers=workers > 0)
        for each in datasets
    ]
    first, second = (keys(sample for loader in loaders for sample in loader) for _ in range(2))
    assert sorted(first) == sorted(second) == expected and first != second


def test_ranks_come_from_torch_distributed(sources, tmp_path):
    paths, expected = sources
    code = f"""
import json, sys, torch, streampipe
dataset = streampipe.FrameDataset({list(map(str, paths))!r}, size=16)
torch.distributed.init_process_group("gloo", {(tmp_path / "store").as_uri()!r}, rank=int(sys.argv[1]), world_size=2)
print(json.dumps([(sample["source"], sample["index"]) for sample in dataset]))
"""
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", code, str(rank)],
            stdout=subprocess.PIPE,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in range(2)
    ]
    shares = [json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks]
    assert sorted(set(map(tuple, shares[0] + shares[1]))) == expected and list(map(len, shares)) == [189, 189]


def test_it_collates_and_keeps_order_without_shuffle(short):
    batch = next(iter(DataLoader(streampipe.FrameDataset(short, size=32, fps=10), 4)))
    assert (
        batch["image"].shape == (4, 3, 32, 32)
        and batch["index"].tolist() == [0, 3, 6, 9]
        and batch["source"] == ["short.mp4"] * 4
    )


def test_a_seed_repeats_an_epoch_and_the_next_one_differs(short):
    def epoch(number):
        dataset = streampipe.FrameDataset(short, transform=v2.RandomCrop(8), shuffle=True, seed=1)
        dataset.set_epoch(number)
        return torch.stack([sample["image"] for sample in dataset])

    assert torch.equal(epoch(0), epoch(0)) and epoch(0).sum() != epoch(1).sum()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint8"])
def test_a_dataloader_stacks_samples_as_it_would_plain_dicts(short, dtype):
    dataset = streampipe.FrameDataset(short, size=32, dtype=dtype, end=0.2)
    (ours,) = torch.utils.data.DataLoader(dataset, 6)
    theirs = torch.utils.data.default_collate([dict(sample) for sample in dataset])
    assert type(ours) is dict and ours.pop("source") == theirs.pop("source") == ["short.mp4"] * 6
    assert ours.pop("path") == theirs.pop("path") == [str(short)] * 6
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
