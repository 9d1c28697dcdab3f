"""Feeding training, beside torchvision, Pillow and TorchCodec. Photos are cut from the footage.

python -m tools.benchmarks.datasets FOOTAGE [--parts recipe large_photos recipe_on_video random_clips]
"""

import contextlib
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import streampipe
from streampipe.runtime.cores import usable_cores
from tools.benchmarks import peers
from tools.benchmarks.timing import check_same, ffmpeg, race, run_parts, table
from tools.benchmarks.training import CHAIN, NORMALIZE
from tools.benchmarks.video import ours

RECIPE = v1.Compose([v1.RandomResizedCrop(224), v1.RandomHorizontalFlip(), v1.ToTensor(), NORMALIZE])


def loaded(dataset, workers=0, batch_size=64):
    batches = DataLoader(dataset, batch_size, num_workers=workers, shuffle=isinstance(dataset, ImageFolder) or None)
    return sum(len(batch["image"] if isinstance(batch, dict) else batch[0]) for batch in batches)


def on_threads(work, paths):
    with ThreadPoolExecutor(usable_cores()) as pool:
        return sum(1 for _ in pool.map(work, paths))


def recipe(footage, work):
    """ImageNet's sizes: mostly near 500 x 375, either way up."""
    frames, draws = list(itertools.islice(peers.captured(footage), 0, 150, 10)), np.random.default_rng(0)
    for number in range(4000):
        size = [500, int(draws.integers(300, 450))][:: draws.choice([1, 1, -1])]
        left, top = draws.integers(0, 900), draws.integers(0, 80)
        part = frames[number % len(frames)][top : top + 2 * size[1], left : left + 2 * size[0]]
        (folder := work / f"class{number % 10}").mkdir(exist_ok=True)
        cv2.imwrite(str(folder / f"{number}.jpg"), cv2.resize(part, size), [cv2.IMWRITE_JPEG_QUALITY, 90])
    dataset = streampipe.FrameDataset(work, labels="folder", shuffle=True, transform=RECIPE)
    theirs, paths = ImageFolder(work, RECIPE), [str(path) for path in work.glob("*/*.jpg")]
    contenders = {
        "streampipe": partial(loaded, dataset),
        "with a DataLoader worker for each core": partial(loaded, dataset, usable_cores()),
        **{
            f"ImageFolder, {count} workers": partial(loaded, theirs, count)
            for count in (usable_cores(), usable_cores() + 1)
        },
        "decoding alone, by OpenCV": partial(on_threads, lambda path: cv2.imread(path).shape, paths),
    }
    table("RandomResizedCrop, flip, Normalize on JPEGs", race(contenders))


def drafted(path):
    with Image.open(path) as image:
        image.draft("RGB", (256, 256))
        return CHAIN(image)


def large_photos(footage, work):
    """Each is four frames side by side, enlarged, with a sensor's noise."""
    frames, draws = list(itertools.islice(peers.captured(footage), 0, 120, 10)), np.random.default_rng(0)
    for number in range(8):
        photo = cv2.resize(np.vstack([np.hstack(frames[number + i : number + i + 2]) for i in (0, 2)]), (4032, 3024))
        noisy = cv2.add(photo, draws.integers(0, 6, photo.shape, np.uint8))
        cv2.imwrite(str(work / f"{number}.jpg"), noisy, [cv2.IMWRITE_JPEG_QUALITY, 90])
    for number in range(8, 160):
        (work / f"{number}.jpg").hardlink_to(work / f"{number % 8}.jpg")
    first, paths = work / "0.jpg", list(work.iterdir())
    full = streampipe.Preprocess(transform=CHAIN)(Image.open(first))
    own = next(iter(streampipe.Pipeline(first, transform=CHAIN))).tensor[0]
    errors = [check_same("the full path", full * 0.225, each * 0.225, 3) for each in (own, drafted(first))]
    contenders = {
        "streampipe": partial(ours, work, transform=CHAIN, batch_size=8),
        "Pillow's draft on threads": partial(on_threads, drafted, paths),
    }
    table("12 megapixels (levels from the full path: {:.2f} and {:.2f})".format(*errors), race(contenders))


def recipe_on_video(footage, _work):
    run = partial(ours, [footage] * 3, batch_size=8)
    contenders = {"streampipe": partial(run, transform=RECIPE), "with a fixed crop": partial(run, transform=CHAIN)}
    table("the random recipe on video", race(contenders, 5))


class SampledClips(torch.utils.data.Dataset):
    def __init__(self, paths, steps):
        self._paths, self._steps = paths, steps

    def __len__(self):
        return len(self._paths)

    def __getitem__(self, number):
        from torchcodec.decoders import VideoDecoder
        from torchcodec.samplers import clips_at_random_indices

        decoder = VideoDecoder(self._paths[number], seek_mode="approximate")
        return (self._steps(clips_at_random_indices(decoder, num_frames_per_clip=16).data[0]),)


def random_clips(footage, work):
    for name, encoding in {
        "340 x 256, x264's defaults": ["-s", "340x256"],
        "720p, a keyframe each second": ["-s", "1280x720", "-g", 30, "-preset", "veryfast"],
    }.items():
        (folder := work / name[:3]).mkdir()
        ffmpeg("-stream_loop", 3, "-i", footage, "-an", "-r", 30, "-t", 10, *encoding, folder / "0.mp4")
        paths = [folder / "0.mp4", *(shutil.copy(folder / "0.mp4", folder / f"{i}.mp4") for i in range(1, 200))]
        normalize = v2.Normalize(NORMALIZE.mean, NORMALIZE.std)
        steps = v2.Compose([v2.RandomResizedCrop(224), v2.ToDtype(torch.float32, scale=True), normalize])
        dataset = streampipe.FrameDataset(folder, clip=16, clips_per_video=1, shuffle=True, transform=steps)
        contenders = {"streampipe": partial(loaded, dataset, 0, 4)}
        with contextlib.suppress(ImportError):
            import torchcodec  # noqa: F401

            contenders["TorchCodec's sampler"] = partial(loaded, SampledClips(paths, steps), usable_cores(), 4)
        table(f"random clips of 16 from 200 files, {name}", race(contenders))


if __name__ == "__main__":
    run_parts(__doc__, recipe, large_photos, recipe_on_video, random_clips)
