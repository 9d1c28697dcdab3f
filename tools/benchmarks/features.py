"""Each feature on 240p and on 4K, through each interface that has it, beside the fastest peer for the same work.

python -m tools.benchmarks.features FOOTAGE [--parts python models loader commands]
"""

import importlib.util
import itertools
from functools import partial

import av
import cv2
import numpy as np
import torch
from torchvision.transforms import v2

import streampipe
from tools.benchmarks import peers, seeking
from tools.benchmarks.datasets import loaded
from tools.benchmarks.models import OBJECTS, check_same_boxes, predict, yolo
from tools.benchmarks.models import ours as with_model
from tools.benchmarks.saving import encode
from tools.benchmarks.sweep import Videos, command, compare, encoded, first_batch, on_video, title
from tools.benchmarks.timing import check_same, count, run_parts
from tools.benchmarks.video import frames_of, ours
from tools.yolo import exported, random_yolo, threshold_for

SIDE, CROPS, CLIP = 224, 8, 16
RANDOM_CROP = v2.Compose(  # OpenCV does not antialias, so neither do we here. On a PIL image v2 always would.
    [v2.ToImage(), v2.RandomResizedCrop(SIDE, antialias=False), v2.ToDtype(torch.float32, scale=True)]
)


def small_and_large(footage, work, small=1600, large=64):
    return {"240p": encoded(footage, work, 426, 240, small), "4K": encoded(footage, work, 3840, 2160, large)}


def read_ahead(path):
    return peers.on_a_thread(peers.captured(path))


def squares(parts, batch_size=1):
    """BGR arrays of any size to tensors."""
    small = (cv2.resize(part, (SIDE, SIDE)) for part in parts)
    return peers.into_one_tensor(small, SIDE, batch_size, (0, 0, SIDE, SIDE), bgr=True)


def first_of(source, **options):
    return next(iter(streampipe.Pipeline(source, **options)))


def random_parts(path):
    for bgr in read_ahead(path):
        top, left, height, width = v2.RandomResizedCrop.get_params(
            torch.from_numpy(bgr).permute(2, 0, 1), (0.08, 1), (3 / 4, 4 / 3)
        )
        yield bgr[top : top + height, left : left + width]


def region(path):
    height, width = peers.displayed_size(path)
    top, left = height // 4, width // 8 * 2
    source, options = streampipe.Source(path, roi=(left, top, 3 * left, 3 * top)), {"size": SIDE, "fit": "stretch"}

    def opencv(frames):
        return squares(bgr[top : 3 * top, left : 3 * left] for bgr in frames)

    check_same("OpenCV", first_of(source, **options).tensor, next(opencv(peers.captured(path))), 3)
    return {"streampipe": partial(ours, source, **options), "OpenCV": lambda: frames_of(opencv, read_ahead(path))}


def crops(path):
    height, width = peers.displayed_size(path)
    corners = np.random.default_rng(0).random((CROPS, 2)) * (0.7 * width, 0.7 * height)
    boxes = np.hstack([corners, corners + height // 4]).astype(int)

    def cut():
        return sum(len(batch.crops([boxes]).tensor) for batch in streampipe.Pipeline(path, size=SIDE)) // CROPS

    def opencv(frames):
        """The whole picture too, as a pipeline makes its tensor."""
        return squares((part for bgr in frames for part in (bgr, *(bgr[b:d, a:c] for a, b, c, d in boxes))), CROPS + 1)

    check_same("OpenCV", first_of(path, size=SIDE).crops([boxes]).tensor, next(opencv(peers.captured(path)))[1:], 3)
    return {"streampipe": cut, "OpenCV": lambda: sum(1 for _ in opencv(read_ahead(path)))}


def clips(path):
    first = first_of(path, size=SIDE, clip=CLIP).tensor[0]
    check_same("OpenCV", first, first_batch(peers.tuned_opencv(path, SIDE, CLIP)), 3)
    check_same("PyAV", first, first_batch(peers.pyav_swscale(path, SIDE, CLIP)), peers.ROUGH_LEVELS)
    return {
        "streampipe": lambda: CLIP * ours(path, size=SIDE, clip=CLIP),
        "OpenCV": partial(frames_of, peers.tuned_opencv, path, SIDE, CLIP),
        "PyAV": partial(frames_of, peers.pyav_swscale, path, SIDE, CLIP),
    }


def random_crop(path):
    batch = first_of(path, transform=RANDOM_CROP, seed=0)  # The peer is checked on the part that this drew.
    left, top, right, bottom = batch.frames[0].to_source([0, 0, SIDE, SIDE]).round().astype(int)
    check_same("OpenCV", batch.tensor, next(squares([next(peers.captured(path))[top:bottom, left:right]])), 3)
    return {
        "streampipe": partial(ours, path, transform=RANDOM_CROP),
        "OpenCV": lambda: frames_of(squares, random_parts(path)),
    }


def motion(path):
    """In frames read. The peer's gate is the usual one: a difference of blurred, small grey pictures."""
    box = peers.letterbox(*peers.displayed_size(path), SIDE)

    def gated():
        count(pipe := streampipe.Pipeline(path, size=SIDE, motion=True))
        return pipe.source_states[0].read

    def moving(frames, last=None):
        for bgr in frames:
            small = cv2.resize(bgr, box[:1:-1])
            grey = cv2.blur(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), (3, 3))
            if last is None or np.count_nonzero(cv2.absdiff(grey, last) > 12) > 4:
                last = grey
                yield small

    def tensors(frames):
        return peers.into_one_tensor(moving(frames), SIDE, 1, box, bgr=True)

    def opencv():
        numbers = itertools.count()
        frames_of(tensors, (bgr for bgr, _ in zip(read_ahead(path), numbers, strict=False)))
        return next(numbers)

    check_same("OpenCV", first_of(path, size=SIDE, motion=True).tensor, next(tensors(peers.captured(path))), 3)
    return {"streampipe": gated, "OpenCV": opencv}


def annotated_video(path):
    height, width = peers.displayed_size(path)
    box = [width // 4, height // 4, width // 2, height // 2]
    videos = [path.with_name(f"{whose}-{path.name}") for whose in ("ours", "theirs")]

    def saved():
        with streampipe.Pipeline(path, size=SIDE, output=videos[0]) as pipe:
            for batch in pipe:
                pipe.save(batch, [[[56, 80, 112, 112]]], [["person"]])
        return pipe.source_states[0].delivered

    def drawn():
        for bgr in read_ahead(path):
            peers.plain_tensor(bgr, SIDE, peers.letterbox(height, width, SIDE))
            cv2.rectangle(bgr, box[:2], box[2:], (0, 255, 0), 3)
            cv2.putText(bgr, "person", box[:2], cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 255, 0), 2)
            yield av.VideoFrame.from_ndarray(cv2.cvtColor(bgr, cv2.COLOR_BGR2YUV_I420), "yuv420p")

    def opencv():
        return encode(drawn(), videos[1], height, width)

    saved(), opencv()
    check_same("OpenCV", *(next(peers.captured(video)) / 255 for video in videos), 8)  # Both are lossy.
    return {"streampipe": saved, "OpenCV": opencv}


def by_position(path):
    indices = [frame.index for frame in streampipe.Video(path).sample(seeking.COUNT).frames]
    fetches = {"streampipe": partial(seeking.ours, path)}
    fetches |= {"TorchCodec": partial(seeking.torchcodec, path, indices, 1)}
    check_same("TorchCodec", *(fetch() for fetch in fetches.values()), 4)
    return {name: lambda fetch=fetch: len(fetch()) for name, fetch in fetches.items()}


def python(footage, work):
    title("Python, to 224")
    for size, path in small_and_large(footage, work).items():
        on_video(f"{size}, deblock=False", path, SIDE, has_limit=True, deblock=False)
        for feature in region, crops, clips, random_crop, motion:
            compare(f"{size}, {feature.__name__.replace('_', ' ')}", feature(path), video=path)
        compare(f"{size}, annotated video", annotated_video(path))
        if importlib.util.find_spec("torchcodec"):
            compare(f"{size}, Video.sample", by_position(path))


def small_yolo(footage, work):
    return exported(random_yolo("yolo11n", footage, work / "yolo.pt"), "a.onnx", imgsz=(384, 640))


def models(footage, work):
    title("YOLO11n as ONNX")
    model = small_yolo(footage, work)
    for size, path in small_and_large(footage, work, 60, 40).items():
        threshold = threshold_for(model, path, OBJECTS)
        check_same_boxes(path, model, theirs := yolo(model), threshold)
        peer = partial(predict, theirs, path, threshold, 1)
        for every in 1, 5:
            run = with_model(path, model=model, threshold=threshold, detect_every=every)
            compare(f"{size}, detect_every={every}", {"streampipe": run, "predict on every frame": peer})


class Stored(torch.utils.data.Dataset):
    """What users do in place of a cache: uint8 frames in one mapped file."""

    def __init__(self, paths, file):
        frames = [each[0].clone() for path in paths for each in peers.pyav_swscale(path, SIDE, 1, dtype="uint8")]
        np.save(file, torch.stack(frames).numpy())
        self.frames = np.load(file, mmap_mode="c")

    def __len__(self):
        return len(self.frames)

    def __getitem__(self, number):
        return {"image": torch.from_numpy(self.frames[number]) / 255}


def loader(footage, work):
    title("DataLoader, to 224")
    for size, first in small_and_large(footage, work, 800, 32).items():
        paths = [first, first.with_name(f"other-{first.name}")]
        paths[1].hardlink_to(first)
        cases = {
            "clips": (
                {"size": SIDE, "clip": CLIP},
                Videos(paths, partial(peers.pyav_swscale, size=SIDE, batch_size=CLIP)),
            ),
            "random crop": ({"transform": RANDOM_CROP}, Videos(paths, lambda path: squares(random_parts(path)))),
            "cached": ({"size": SIDE, "cache": work / size}, Stored(paths, work / f"{size}.npy")),
        }
        for name, (options, peer) in cases.items():
            dataset, batch_size = streampipe.FrameDataset(paths, **options), 2 if "clip" in options else 16
            loaded(dataset, 0, batch_size)
            if "transform" not in options:  # ``random_crop`` checks that peer.
                check_same(
                    name,
                    *(first_batch(sample["image"] for sample in each) for each in (dataset, peer)),
                    peers.ROUGH_LEVELS,
                )
            theirs = {f"{n} workers": partial(loaded, peer, n, batch_size) for n in (0, peers.CORES)}
            compare(f"{size}, {name}", {"streampipe": partial(loaded, dataset, 0, batch_size), **theirs})


def commands(footage, work):
    title("a new process, YOLO11n to JSON Lines")
    model, frames = small_yolo(footage, work), 100
    script = (
        "import sys, torch, ultralytics; torch.set_num_threads(1); _, model, path, threshold, out = sys.argv\n"
        "results = ultralytics.YOLO(model).predict(path, conf=float(threshold), stream=True, verbose=False)\n"
        "open(out, 'w').writelines(repr(result.summary()) + '\\n' for result in results)"
    )
    for size, path in small_and_large(footage, work, frames, frames).items():
        threshold = threshold_for(model, path, OBJECTS)
        run = "-m", "streampipe", "run", path, "--model", model, "--threshold", threshold, "--output", work / "a.jsonl"
        peer = "-c", script, model, path, threshold, work / "b.jsonl"
        compare(size, {"streampipe": partial(command, frames, *run), "predict": partial(command, frames, *peer)}, 1)


if __name__ == "__main__":
    run_parts(__doc__, python, models, loader, commands)
