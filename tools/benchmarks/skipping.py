"""Running the model less: how good carried boxes are, what they cost, and what the motion gate saves.

python -m tools.benchmarks.skipping CORPUS [--parts files live costs still whole_job]
"""

import argparse
import itertools
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import streampipe
from streampipe.inference.carrying.tracks import Tracks
from streampipe.motion.gate import Gate
from streampipe.motion.luma import LumaMaker
from streampipe.options.tensor import TensorOptions
from streampipe.preprocess.devices import make_preprocessor
from streampipe.runtime.state import Item, SourceState
from tools.benchmarks.timing import header, race, row, table
from tools.clips import write_clip
from tools.replay import CLIPS, PASSED_ON, Replay


def percent(*shares):
    return [f"{share:.1%}" for share in shares]


def repeated(replay, every, late=0):
    """What a loop gets that keeps the last boxes."""
    last = {i: replay.stored[(i - late) // every * every] for i in range(late, len(replay.stored))}
    return {i: result[result.scores >= PASSED_ON] for i, result in last.items()}


def files(corpus, _work):
    header("clip", "detect_every", "calls", "matched", "precision", "repeating: matched", "precision")
    for name in CLIPS:
        replay = Replay(corpus, name)
        for every in 5, 10:
            results, _ = replay.run(detect_every=every)
            row(
                name,
                every,
                *percent(replay.calls / len(results), *replay.score(results), *replay.score(repeated(replay, every))),
            )


def live(corpus, _work):
    header(
        "paced, a model of five intervals",
        "delivered",
        "total p99, ms",
        "matched",
        "precision",
        "repeating: matched",
        "precision",
    )
    for name in CLIPS:
        replay = Replay(corpus, name)
        replay.delay_s = 5 * replay.interval_s
        results, report = replay.run(detect_every="auto", realtime=True)
        figures = *replay.score(results), *replay.score(repeated(replay, 5, late=5))
        row(
            name,
            *percent(len(results) / len(replay.stored)),
            f"{report['stages']['total']['p99_ms']:.1f}",
            *percent(*figures),
        )


def costs(corpus, _work):
    """Of one core. Each frame's small luma plane is made straight after it is decoded."""
    cv2.setNumThreads(1)
    header("ms a frame", "the luma plane", "the gate", "carrying 25 boxes")
    make, state = LumaMaker(make_preprocessor(TensorOptions(), None), for_all=True, is_expected=True), SourceState("")
    for name, (clip, _) in CLIPS.items():
        times, gate, tracks = [], Gate(1), None
        for batch in itertools.islice(streampipe.Pipeline(corpus / "footage" / clip, size=8, workers=1), 100):
            item = Item(state, 0, batch.frames[0].time_s, 0, 0, batch.frames[0].picture)
            marks = [time.thread_time()]
            make(item)
            marks.append(time.thread_time())
            if not gate.is_still(item.luma):
                gate.let_through()
            marks.append(time.thread_time())
            if len(times) % 5 == 0:
                corners = np.random.default_rng(len(times)).uniform(0, (1700, 800), (25, 2))
                tracks = Tracks(streampipe.Result(boxes=np.hstack([corners, corners + (120, 240)])), item.luma)
            else:
                (tracks := tracks.followed(item.luma)).result()
            times.append(np.diff([*marks, time.thread_time()]))
        row(name, *(f"{1000 * each:.2f}" for each in np.median(times, axis=0)))


def still(corpus, work):
    """20 s of one photo with sensor noise, light that fades by a fifth, and a clock, as a camera would encode it."""
    photo, random = cv2.imread(str(corpus / "images/crosswalk_1920x1080.jpg"))[..., ::-1], np.random.default_rng(0)
    noises = random.normal(0, 5, (7, 1080, 1920, 1)).astype(np.float32)

    def picture(i):
        image = (
            (photo * np.float32(1 - i / 3000) + np.roll(noises[i % 7], i * 37, axis=1)).clip(0, 255).astype(np.uint8)
        )
        cv2.putText(
            image, f"2027-01-04 12:00:{i // 30 + 5:02d}", (40, 70), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (255,) * 3, 3
        )
        if i >= 555:
            image[600:624, 345 + i : 353 + i] ^= 64  # 64 levels from what is behind it
        return image

    clip = write_clip(
        work / "still.mp4",
        [picture(i) for i in range(600)],
        options={"preset": "veryfast", "g": "30", "bf": "0", "b": "3M"},
    )
    seen = [
        batch.frames[0].index
        for batch in streampipe.Pipeline(clip, model=lambda _: None, motion=True)
        if not batch.results[0].carried
    ]
    header("still frames", "model calls on them", "frames until a 24-pixel figure is seen")
    row(555, sum(index < 555 for index in seen), min(index for index in seen if index >= 555) - 555)


def whole_job(corpus, work):
    from tools.benchmarks.models import OBJECTS, REPEATS, ours, predict, yolo
    from tools.yolo import exported, random_yolo, threshold_for

    clip = corpus / "footage" / CLIPS["highway"][0]
    weights = random_yolo("yolo11n", clip, work / "yolo.pt")
    for size in (384, 640), (640, 640):
        path = exported(weights, "a.onnx", imgsz=size)
        threshold = threshold_for(path, clip, OBJECTS)
        theirs = partial(predict, yolo(path), clip, threshold, 1)
        theirs()
        contenders = {"streampipe": ours(clip, model=path, threshold=threshold, detect_every=5), "predict": theirs}
        table(f"ONNX at {size}, detect_every=5", race(contenders, REPEATS))


def main():
    parts = {part.__name__: part for part in (files, live, costs, still, whole_job)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with footage/, detections/ and images/")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as work:
            parts[name](arguments.corpus, Path(work))


if __name__ == "__main__":
    main()
