import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

import streampipe
from tests.support import SAMPLE, adds_up, command, error, numbers, play
from tools.cameras import wait_until
from tools.clips import number_in, numbered


def tensors(source, **options):
    with streampipe.Pipeline(source, **options) as pipe:
        batches = list(pipe)
    decoders = {name for source in adds_up(pipe.report()).values() for name in source["decoders"]}
    return [batch.tensor for batch in batches], [frame for batch in batches for frame in batch.frames], decoders


def same(ours, theirs):
    return len(ours) == len(theirs) and all(map(torch.equal, ours, theirs))


def test_a_pack_opens_with_numpy_and_is_a_source_and_a_dataset(short, clip, tmp_path):
    sources, pack = [short, clip("b.mp4", 9)], tmp_path / "pack"
    assert command("pack", *sources, "--output", pack, "--size", 64, "--fps", 10).returncode == 0
    expected, frames, _ = tensors(sources, size=64, fps=10, dtype="uint8", layout="hwc")
    assert np.array_equal(np.load(pack / "frames.npy", mmap_mode="r"), torch.cat(expected))
    assert np.load(pack / "index.npy")["index"].tolist() == [frame.index for frame in frames]
    assert json.loads((pack / "pack.json").read_text())["version"] == 2

    replayed, again, _ = tensors(pack, size=64, dtype="uint8", layout="hwc")
    assert same(replayed, expected) and [(f.source, f.index, f.time_s) for f in again] == [
        (f.source, f.index, f.time_s) for f in frames
    ]
    assert (
        len(play(pack, fps=5)[0]) == 12
        and sum(len(list(streampipe.FrameDataset(pack, rank=i, world_size=3, even=False))) for i in range(3)) == 23
    )

    dataset = pickle.loads(pickle.dumps(streampipe.Pack(pack)))
    assert (len(dataset), dataset[-1]["source"], dataset[-1]["index"]) == (23, "b.mp4", 6)
    assert error(dataset[4]["image"] * 255, expected[4][0].permute(2, 0, 1)) < 0.001

    assert "overwrites nothing" in command("pack", short, "--output", pack).stderr
    os.truncate(pack / "frames.npy", 5000)
    with pytest.raises(streampipe.SourceError, match="damaged"):
        play(pack)


def test_a_killed_writer_leaves_nothing_that_looks_whole(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "streampipe", "pack", *[SAMPLE] * 50, "--size", "64", "--output", tmp_path / "pack"]
    ) as process:
        draft = wait_until(
            lambda: next((path for path in tmp_path.glob(".*/frames.npy") if path.stat().st_size > 10**5), None),
            "frames",
            90,
        )
        process.kill()
    assert not (tmp_path / "pack").exists()
    with pytest.raises(streampipe.SourceError):
        streampipe.Pack(draft.parent)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 64, "fps": 10, "normalize": "imagenet", "batch_size": 3},
        {"size": (30, 50), "fit": "crop", "channels": "bgr"},
        {"size": 48, "channels": "grey"},
        {
            "transform": v2.Compose(
                [v2.Resize(40), v2.CenterCrop(48), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
            )
        },
    ],
)
def test_the_second_pass_comes_from_the_cache_with_the_same_numbers(short, tmp_path, options):
    plain, frames, _ = tensors(short, **options)
    (first, _, decoded), (second, cached, replayed) = (tensors(short, cache=tmp_path, **options) for _ in range(2))
    assert (
        (decoded, replayed) == ({"cpu"}, {"cache"})
        and same(first, second)
        and error(torch.cat(first), torch.cat(plain)) < 0.005
    )
    assert [(f.index, f.time_s, f.size, f.placement) for f in cached] == [
        (f.index, f.time_s, f.size, f.placement) for f in frames
    ]
    assert np.array_equal(cached[7].image(), frames[7].image())


def test_the_key_is_the_content_and_the_options(short, clip, tmp_path):
    def decoders(path, **options):
        return tensors(path, cache=tmp_path / "cache", **{"size": 32, **options})[2]

    shutil.copy(short, copy := tmp_path / "copy.mp4")
    assert [decoders(short), decoders(copy), decoders(copy, normalize="none")] == [{"cpu"}, {"cache"}, {"cache"}]
    assert [decoders(copy, **options) for options in ({"size": 33}, {"fps": 5}, {"end": 1}, {"antialias": True})] == [
        {"cpu"}
    ] * 4
    stat = copy.stat()
    copy.write_bytes(clip(None, 4).read_bytes())
    os.utime(copy, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert decoders(copy) == {"cpu"}


def test_random_steps_are_never_cached_and_images_may_differ_in_size(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for number in range(6):
        Image.fromarray(numbered(number, 96, 128 + 16 * number)).save(folder / f"{number}.png")
    chain = v2.Compose([v2.Resize(48), v2.RandomCrop(8)])
    (first, _, _), (second, frames, decoders) = (
        tensors(folder, transform=chain, cache=tmp_path / "cache") for _ in range(2)
    )
    assert decoders == {"cache"} and not same(first, second) and numbers(frames) == list(range(6))


def test_what_is_unfinished_or_damaged_is_not_kept(clip, tmp_path):
    next(iter(streampipe.Pipeline(SAMPLE, cache=tmp_path / "cache")))
    os.truncate(path := clip(None, 60, muxer={"movflags": "faststart"}), path.stat().st_size * 2 // 3)
    with pytest.raises(streampipe.SourceError):
        play(path, cache=tmp_path / "cache")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["digests"]


def test_the_cache_keeps_to_its_size_and_touches_nothing_else(short, tmp_path):
    (tmp_path / "mine.txt").write_text("x")
    for size in 60, 61, 62, 63, 400:
        play(short, size=size, cache=tmp_path, cache_gb=0.0012)
        assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("frames.npy")) <= 1_200_000
    assert tensors(short, size=63, cache=tmp_path)[2] == {"cache"} and (tmp_path / "mine.txt").exists()


def test_concurrent_writers_leave_one_whole_pack(short, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: play(short, size=None, cache=tmp_path), range(4)))
    cached, _, decoders = tensors(short, size=None, cache=tmp_path, dtype="uint8", layout="hwc")
    assert (
        decoders == {"cache"}
        and [number_in(tensor[0]) for tensor in cached] == list(range(60))
        and len(list(tmp_path.iterdir())) == 2
    )
