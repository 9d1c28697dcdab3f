"""torchvision's classification chain, beside torchvision.

python -m tools.benchmarks.training FOOTAGE [--parts chain single cached memory top1]
"""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import cv2
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import streampipe
from tools.benchmarks import peers
from tools.benchmarks.timing import check_same, ffmpeg, header, race, row, run_parts, table
from tools.benchmarks.video import ours, resident_mb

NORMALIZE = v1.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CHAIN = v1.Compose([v1.Resize(256), v1.CenterCrop(224), v1.ToTensor(), NORMALIZE])


def on_pil(path):
    return (CHAIN(Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))) for frame in peers.captured(path))


def samples(dataset):
    return sum(1 for _ in dataset)


def chain(footage, _work):
    first = next(iter(streampipe.Pipeline(footage, transform=CHAIN))).tensor[0]
    error = check_same("torchvision", first * 0.225, next(on_pil(footage)) * 0.225, 1.5)
    dataset = streampipe.FrameDataset(footage, transform=CHAIN)
    contenders = {
        "streampipe": partial(ours, footage, transform=CHAIN),
        "FrameDataset": partial(samples, dataset),
        "FrameDataset, two DataLoader workers": lambda: sum(
            len(b["index"]) for b in torch.utils.data.DataLoader(dataset, 32, num_workers=2)
        ),
        "OpenCV and torchvision on PIL": lambda: samples(itertools.islice(on_pil(footage), 200)),
    }
    table(f"Resize 256, CenterCrop 224 (mean error {error:.2f} levels)", race(contenders))


def single(footage, _work):
    arrays = [cv2.cvtColor(frame, cv2.COLOR_BGR2RGB) for frame in itertools.islice(peers.captured(footage), 8)]
    steps = v2.Compose(
        [
            v2.ToImage(),
            v2.Resize(256),
            v2.CenterCrop(224),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(NORMALIZE.mean, NORMALIZE.std),
        ]
    )
    preprocess, tensors = (
        streampipe.Preprocess(transform=steps),
        [torch.from_numpy(array).permute(2, 0, 1) for array in arrays],
    )
    planar = [tensor.contiguous() for tensor in tensors]
    check_same("v2", preprocess(arrays[0]) * 0.225, steps(tensors[0]) * 0.225, 1.5)
    contenders = {
        "streampipe": lambda: samples(map(preprocess, arrays * 25)),
        "v2, uint8 CHW": lambda: samples(map(steps, planar * 25)),
        "v2, uint8 channels last": lambda: samples(map(steps, tensors * 25)),
    }
    table("Preprocess, one 1080p array", race(contenders, 5))


def cached(footage, work):
    for name, options in {"224 chain": {"transform": CHAIN}, "640 letterbox": {}}.items():
        dataset = streampipe.FrameDataset(footage, cache=work, **options)
        first = race({"first epoch": partial(samples, dataset)}, 1)
        table(f"from the cache, {name}", race({"streampipe": partial(samples, dataset)}, 5) | first)


def growth_mb(path, use_streampipe):
    steps = v1.Compose([v1.ToTensor(), v1.Resize(256), v1.CenterCrop(224), NORMALIZE])
    streampipe.Preprocess(transform=steps)
    before = resident_mb()
    if use_streampipe:
        ours(path, transform=steps)
    else:
        samples(steps(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)) for frame in peers.captured(path))
    return resident_mb("VmHWM") - before


def memory(footage, work):
    ffmpeg(
        "-i",
        footage,
        "-frames:v",
        90,
        "-an",
        "-s",
        "3840x2160",
        "-preset",
        "veryfast",
        "-g",
        30,
        path := work / "4k.mp4",
    )
    header("4K, peak memory above the imports", "MB")
    for name, use_streampipe in ("streampipe", True), ("ToTensor before Resize", False):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            row(name, fresh.submit(growth_mb, path, use_streampipe).result())


def top1(footage, _work):
    import timm

    model, same = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), []
    with torch.inference_mode():
        for batch, theirs in itertools.islice(
            zip(streampipe.Pipeline(footage, transform=CHAIN), on_pil(footage), strict=False), 300
        ):
            same.append(len(model(torch.stack([batch.tensor[0], theirs])).argmax(1).unique()) == 1)
    header("ResNet-18's top-1 class", "frames", "the same as through OpenCV and torchvision")
    row(footage.stem, len(same), int(sum(same)))


if __name__ == "__main__":
    run_parts(__doc__, chain, single, cached, memory, top1)
