"""The whole job, model and NMS included, against Ultralytics and supervision. YOLO11n has random weights.

    python -m tools.benchmarks.models FOOTAGE [--parts onnx torch_object four_cameras crops tiles]

Loading and the first call are left out for everyone.
"""

import itertools
import os
from functools import partial

import cv2
import numpy as np
import torch

import streampipe
from tools.benchmarks.live import cameras, measure, p
from tools.benchmarks.sender import make_clip
from tools.benchmarks.timing import check_same, count, ffmpeg, header, race, row, run_parts, table
from tools.cameras import CameraServer
from tools.yolo import exported, random_yolo, threshold_for

OBJECTS, REPEATS = 20, 3


def yolo(path):
    from ultralytics import YOLO

    return YOLO(path)


def ours(clip, **options):
    """A contender whose pipelines are made beforehand."""
    pipes = [streampipe.Pipeline(clip, **options) for _ in range(REPEATS)]
    return lambda: count(pipes.pop())


def predict(model, clip, threshold, threads):
    torch.set_num_threads(threads)
    frames = sum(1 for _ in model.predict(str(clip), conf=threshold, stream=True, verbose=False))
    torch.set_num_threads(os.cpu_count())
    return frames


def check_same_boxes(clip, path, model, threshold):
    """On the same tensor: random weights make much of a level's difference between two decoders."""
    batch = next(iter(streampipe.Pipeline(clip, model=path, threshold=threshold)))
    (theirs,) = model.predict(batch.tensor.contiguous(), conf=threshold, verbose=False)
    boxes = batch.frames[0].to_source(theirs.boxes.xyxy).numpy().clip(0, batch.frames[0].size[::-1] * 2)
    if boxes.shape != batch.results[0].boxes.shape or np.abs(boxes - batch.results[0].boxes).max() > 1:
        raise SystemExit("Ultralytics finds other boxes, so it does different work")


def against_predict(title, footage, work, path, thread_counts):
    ffmpeg("-i", footage, "-frames:v", 200, "-c", "copy", clip := work / "clip.mp4")
    threshold, model = threshold_for(path, clip, OBJECTS), yolo(path)
    check_same_boxes(clip, path, model, threshold)
    contenders = {f"predict, {n} torch threads": partial(predict, model, clip, threshold, n) for n in thread_counts}
    table(title, race({"streampipe": ours(clip, model=path, threshold=threshold), **contenders}, REPEATS))


def onnx(footage, work):
    weights = random_yolo("yolo11n", footage, work / "yolo.pt")
    for size in (384, 640), (640, 640):
        against_predict(f"ONNX at {size}", footage, work, exported(weights, "a.onnx", imgsz=size), [1])


def torch_object(footage, work):
    against_predict("torch", footage, work, random_yolo("yolo11n", footage, work / "yolo.pt"), [1, os.cpu_count()])


def _number(bar):
    """From a row of pixels across the bar code."""
    return sum(1 << bit for bit, value in enumerate(bar[len(bar) // 32 :: len(bar) // 16].tolist()) if value > 0.5)


def _our_cameras(urls, path, threshold):
    with streampipe.Pipeline({str(i): url for i, url in enumerate(urls)}, model=path, threshold=threshold) as pipe:
        for batch in pipe:
            for frame, image in zip(batch.frames, batch.tensor, strict=True):
                yield int(frame.source), _number(image[1, 19])


def _stream_loader(urls, path, threshold):
    path.with_suffix(".streams").write_text("\n".join(urls))
    model = yolo(path)
    try:
        results = model.predict(str(path.with_suffix(".streams")), conf=threshold, stream=True, verbose=False)
        for camera, result in zip(itertools.cycle(range(len(urls))), results):
            yield camera, _number(result.orig_img[20, :, 1] / 255)
    finally:
        model.predictor.dataset.close()


def four_cameras(footage, work, seconds=20):
    """The stream loader makes one batch of all cameras, so the export must allow that."""
    path = exported(random_yolo("yolo11n", footage, work / "yolo.pt"), "a.onnx", dynamic=True)
    clip = make_clip(footage, work / "camera.mp4")
    threshold = threshold_for(path, clip, OBJECTS)
    header("four cameras", "frames detected a second", "age in ms: p50", "p99")
    with CameraServer(work) as server, cameras(server, clip, 4) as (urls, sender):
        for name, reader in [("streampipe", _our_cameras), ("Ultralytics' stream loader", _stream_loader)] * 2:
            rows = measure(reader(urls, path, threshold), sender, seconds)
            row(name, f"{len(rows) / seconds:.1f}", p(rows, 50), p(rows, 99))


def crops(footage, work):
    """From a decoded frame to 20 x 3 x 224 x 224 floats. Boxes are 40 to 400 pixels a side, and new in each frame."""
    batches = list(streampipe.Pipeline(footage, size=32, end=2))
    images = [cv2.cvtColor(batch.frames[0].image(), cv2.COLOR_RGB2BGR) for batch in batches]
    random, small, out = (
        np.random.default_rng(0),
        np.empty((OBJECTS, 224, 224, 3), np.uint8),
        torch.empty(OBJECTS, 3, 224, 224),
    )

    def new_boxes():
        corners = random.integers(0, (1520, 680), (OBJECTS, 2))
        return np.hstack([corners, corners + random.integers(40, 400, (OBJECTS, 2))])

    def usual(image, boxes):
        parts = [
            cv2.cvtColor(cv2.resize(image[y1:y2, x1:x2], (224, 224)), cv2.COLOR_BGR2RGB)
            for x1, y1, x2, y2 in boxes.tolist()
        ]
        return torch.from_numpy(np.stack(parts)).permute(0, 3, 1, 2).contiguous().float() / 255

    def blobs(image, boxes):
        parts = [cv2.resize(image[y1:y2, x1:x2], (224, 224)) for x1, y1, x2, y2 in boxes.tolist()]
        return torch.from_numpy(cv2.dnn.blobFromImages(parts, 1 / 255, swapRB=True))

    def tuned(image, boxes):
        for target, (x1, y1, x2, y2) in zip(small, boxes.tolist(), strict=True):
            cv2.cvtColor(cv2.resize(image[y1:y2, x1:x2], (224, 224), target), cv2.COLOR_BGR2RGB, target)
        return out.copy_(torch.from_numpy(small).permute(0, 3, 1, 2)).mul_(1 / 255)

    def over(inputs, cut):
        return lambda: sum(len(cut(each, new_boxes())) // OBJECTS for each in inputs * 4)

    boxes = new_boxes()
    for peer in usual, blobs, tuned:
        check_same(peer.__name__, batches[0].crops([boxes]).tensor, peer(images[0], boxes), 1)
    cv2.setNumThreads(-1)
    contenders = {
        "streampipe": over(batches, lambda batch, boxes: batch.crops([boxes])),
        "slices, resize, stack and torch": over(images, usual),
        "slices, resize and blobFromImages": over(images, blobs),
        "slices and resize into reused memory": over(images, tuned),
    }
    table("frames with 20 crops", race(contenders, 5))


def tiles(footage, work):
    import supervision

    ffmpeg("-i", footage, "-frames:v", 6, "-vf", "scale=3840:2160", "-preset", "veryfast", clip := work / "4k.mp4")
    path = exported(random_yolo("yolo11n", footage, work / "yolo.pt"), "a.onnx")
    threshold, models = threshold_for(path, footage, 3), {}

    def detect(tile):
        model = models.pop(next(iter(models))) if models else yolo(path)  # A predictor takes one call at a time.
        (result,) = model.predict(tile, conf=threshold, verbose=False)
        models[id(model)] = model
        return supervision.Detections.from_ultralytics(result)

    def sliced(threads):
        slicer = supervision.InferenceSlicer(detect, slice_wh=640, overlap_wh=100, thread_workers=threads)
        return len([slicer(frame) for frame in supervision.get_video_frames_generator(str(clip))])

    sliced(2)
    contenders = {f"InferenceSlicer, {n} threads": partial(sliced, n) for n in (1, 2)}
    rates = race({"streampipe": ours(clip, model=path, threshold=threshold, tiles=640), **contenders}, REPEATS)
    table("4K frames a minute in 640 tiles", {name: 60 * rate for name, rate in rates.items()})


if __name__ == "__main__":
    run_parts(__doc__, onnx, torch_object, four_cameras, crops, tiles)
