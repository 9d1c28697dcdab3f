"""Small and large inputs through each interface, each beside the fastest peer that does the same work.

python -m tools.benchmarks.sweep FOOTAGE [--parts pictures lengths options sources single loader commands]
"""

import itertools
import shutil
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision.transforms import v2

import streampipe
from tools.benchmarks import peers
from tools.benchmarks.timing import check_same, ffmpeg, header, race, row, run_parts
from tools.benchmarks.video import frames_of, ours

VIDEO_PEERS = {"OpenCV": peers.tuned_opencv, "PyAV": peers.pyav_swscale}
PIXELS_PER_CLIP = 300 * 1920 * 1080


def title(name):
    header(name, "per second", "fastest peer", "its rate", "ratio", "share of decode-only")


def shown_rate(rate):
    return f"{rate:,.4g}" if rate < 100 else rate


def compare(name, contenders, repeats=3, video=None):
    """With ``video``, decoding it and nothing else is timed too."""
    limits = {way: partial(way, video) for way in (peers.decode_split, peers.decode_threaded) if video}
    rates = race(contenders | limits, repeats)
    rate, limit = rates.pop("streampipe"), max((rates.pop(way) for way in limits), default=None)
    best = max(rates, key=rates.get)
    share = f"{rate / limit:.0%}" if limit else ""
    row(name, shown_rate(rate), best, shown_rate(rates[best]), f"{rate / rates[best]:.2f}", share)


def encoded(footage, work, width, height, frames=None):
    """Two seconds of x264 with B-frames, looped."""
    frames = frames or min(PIXELS_PER_CLIP // (width * height), 3000)
    once, path = work / f"{width}x{height}.mp4", work / f"{width}x{height}-{frames}.mp4"
    if not once.exists():
        fill = f"scale={width}:{height}:force_original_aspect_ratio=increase,crop={width}:{height},setsar=1"
        ffmpeg("-r", 30, "-i", footage, "-frames:v", 60, "-vf", fill, "-an", "-preset", "veryfast", "-g", 30, once)
    ffmpeg("-stream_loop", -1, "-i", once, "-frames:v", frames, "-c", "copy", path)
    return path


def first_batch(batches):
    """The rest is read too, so that no reader thread is left behind."""
    first = next(batches).clone()
    deque(batches, 0)
    return first


def on_video(name, path, size=640, repeats=3, has_limit=False, **options):
    """swscale filters whenever it shrinks, so it takes the antialiased cases and OpenCV the other filters."""
    names = ["OpenCV"] if "interpolation" in options else VIDEO_PEERS
    if options.get("antialias") or "deblock" in options:
        names = ["PyAV"]
    jobs = {each: partial(VIDEO_PEERS[each], size=size, batch_size=1, **options) for each in names}
    once = path.with_stem(path.stem.partition("-")[0])
    unit = 255 if options.get("dtype") == "uint8" else 1
    first = next(iter(streampipe.Pipeline(path, size=size, **options))).tensor.float() / unit
    for each, job in jobs.items():
        levels = peers.ROUGH_LEVELS if each == "PyAV" and not options.get("antialias") else 3
        check_same(each, first, first_batch(job(once)).float() / unit, levels)
    contenders = {each: partial(frames_of, job, path) for each, job in jobs.items()}
    compare(name, {"streampipe": partial(ours, path, size=size, **options), **contenders}, repeats, has_limit and path)


def pictures(footage, work):
    title("picture")
    for width, height in (426, 240), (854, 480), (1280, 720), (1080, 1920), (3840, 2160):
        for size in 224, 640:
            on_video(f"{width} x {height} to {size}", encoded(footage, work, width, height), size, has_limit=True)


def lengths(footage, work):
    title("length")
    on_video("1080p, one frame", encoded(footage, work, 1920, 1080, 1), repeats=15)
    on_video("1080p, one second", encoded(footage, work, 1920, 1080, 30), repeats=9)
    on_video("240p, one second", encoded(footage, work, 426, 240, 30), 224, repeats=15)
    on_video("240p, one hour", encoded(footage, work, 426, 240, 108_000), 224, repeats=1)


def options(footage, work):
    title("720p to 416")
    path = encoded(footage, work, 1280, 720, 600)
    cases = [{"dtype": each} for each in ("float16", "bfloat16", "uint8")]
    cases += [{"layout": "hwc"}, {"layout": "hwc", "dtype": "uint8"}]
    cases += [{"interpolation": each} for each in ("nearest", "bicubic", "lanczos", "area")]
    cases += [{"interpolation": each, "antialias": True} for each in ("bilinear", "bicubic", "lanczos")]
    for case in cases:
        on_video(", ".join(name if value is True else value for name, value in case.items()), path, 416, **case)


def sources(footage, work):
    def side_by_side(peer, paths):
        with ThreadPoolExecutor(peers.CORES) as pool:
            return sum(pool.map(lambda path: frames_of(peer, path, 640, 1), paths))

    title("720p files")
    for count in 2, 8, 32:
        first = encoded(footage, work, 1280, 720, 960 // count)
        paths = [shutil.copy(first, work / f"{count}-{number}.mp4") for number in range(count)]
        contenders = {name: partial(side_by_side, peer, paths) for name, peer in VIDEO_PEERS.items()}
        compare(f"{count}, of {960 // count} frames", {"streampipe": partial(ours, paths), **contenders})


def single(footage, _work):
    def each_of(call, images):
        return sum(call(image) is not None for image in images)

    def with_opencv(image, size):
        box = peers.letterbox(*image.shape[:2], size)
        return next(peers.into_one_tensor([cv2.resize(image, box[:1:-1])], size, 1, box, bgr=False))[0]

    title("Preprocess")
    frame = next(peers.captured(footage))
    steps = v2.Compose([v2.Resize(256), v2.CenterCrop(224), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    for (width, height), count in ((64, 48), 500), ((500, 375), 300), ((1920, 1080), 100), ((3840, 2160), 30):
        array = cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
        cases = {
            f"array to {size}": (array, streampipe.Preprocess(size=size), "OpenCV", partial(with_opencv, size=size))
            for size in (224, 640)
        }
        cases["tensor through v2"] = (torch.from_numpy(array).permute(2, 0, 1), None, "v2", steps)
        cases["PIL through v2"] = (Image.fromarray(array), None, "v2", steps)
        for name, (image, call, peer_name, peer) in cases.items():
            call = call or streampipe.Preprocess(transform=steps)
            check_same(peer_name, call(image), peer(image), 1.5)
            images = [image] * count
            contenders = {"streampipe": partial(each_of, call, images), peer_name: partial(each_of, peer, images)}
            compare(f"{width} x {height} {name}", contenders)


class Videos(torch.utils.data.IterableDataset):
    """A worker reads its share of the files with ``read``, which yields samples."""

    def __init__(self, paths, read):
        self.paths, self.read = paths, read

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        for path in self.paths[worker.id :: worker.num_workers] if worker else self.paths:
            yield from ({"image": sample.squeeze(0).clone()} for sample in self.read(path))


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths, size):
        self.paths, self.size = paths, size

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        picture = cv2.imread(str(self.paths[number]))
        box = peers.letterbox(*picture.shape[:2], self.size)
        return {"image": next(peers.into_one_tensor([cv2.resize(picture, box[:1:-1])], self.size, 1, box, bgr=True))[0]}


def loader(footage, work):
    def loaded(dataset, workers):
        return sum(len(batch["image"]) for batch in torch.utils.data.DataLoader(dataset, 16, num_workers=workers))

    (photos := work / "photos").mkdir()
    draws, frames = np.random.default_rng(0), list(itertools.islice(peers.captured(footage), 20))
    for number in range(2000):
        size = draws.integers(250, 600, 2).tolist()
        cv2.imwrite(str(photos / f"{number}.jpg"), cv2.resize(frames[number % 20][:, :1080], size))
    first = encoded(footage, work, 1280, 720, 120)
    videos = [shutil.copy(first, work / f"{number}.mp4") for number in range(8)]
    cases = {
        "720p videos": (videos, Videos(videos, partial(peers.pyav_swscale, size=224, batch_size=1))),
        "small JPEGs": (photos, Photos(sorted(photos.iterdir()), 224)),
    }
    title("DataLoader, to 224")
    for name, (source, peer) in cases.items():
        theirs = {f"{workers} workers": partial(loaded, peer, workers) for workers in (0, peers.CORES)}
        for workers in 0, peers.CORES:
            dataset = streampipe.FrameDataset(source, size=224)
            compare(f"{name}, {workers} workers", {"streampipe": partial(loaded, dataset, workers), **theirs})


def command(frames, *arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return frames


def commands(footage, work):
    title("a new process")
    for frames in 1, 1200:
        path = encoded(footage, work, 1920, 1080, frames)
        script = f"from tools.benchmarks import peers\nfor _ in peers.{{}}({str(path)!r}, 640, 1): pass"
        theirs = {
            name: partial(command, frames, "-c", script.format(peer.__name__)) for name, peer in VIDEO_PEERS.items()
        }
        program = f"import streampipe\nfor _ in streampipe.Pipeline({str(path)!r}): pass"
        for name, arguments in {"Python": ("-c", program), "command": ("-m", "streampipe", "run", path)}.items():
            compare(f"{name}, to frame {frames:,}", {"streampipe": partial(command, frames, *arguments), **theirs})


if __name__ == "__main__":
    run_parts(__doc__, pictures, lengths, options, sources, single, loader, commands)
