"""Saving annotated frames, running beside a model, and the cost of measuring.

python -m tools.benchmarks.saving FOOTAGE [--parts grids video beside_a_model measuring]
"""

import itertools
import time
from fractions import Fraction
from functools import partial

import av
import cv2
import numpy as np
import torch
from torchvision import models
from torchvision.utils import draw_bounding_boxes, save_image

import streampipe
from streampipe.runtime.state import Item, SourceState
from streampipe.saving.video import ENCODER_OPTIONS
from tools.benchmarks import peers
from tools.benchmarks.timing import header, race, row, run_parts, table
from tools.benchmarks.video import ours

BOXES = torch.tensor([[20.0 + 55 * i, 170 + 20 * i, 90 + 55 * i, 280 + 20 * i] for i in range(10)])
LABELS = [f"class {i}" for i in range(10)]


def saved(footage, output, frames=None, inside_ms=None):
    with streampipe.Pipeline(footage, batch_size=4, output=output, end=frames and seconds_of(footage, frames)) as pipe:
        for batch in pipe:
            began_s = time.perf_counter()
            pipe.save(batch, [BOXES] * len(batch), [LABELS] * len(batch))
            if inside_ms is not None:
                inside_ms.append((time.perf_counter() - began_s) * 1000)
    return pipe.source_states[0].delivered


def seconds_of(footage, frames):
    with av.open(str(footage)) as container:
        return (frames - 0.5) / float(container.streams.video[0].guessed_rate)


def grids(footage, work):
    def plain():
        for number, batch in enumerate(itertools.islice(peers.plain_loop(footage, 640, 4), 30)):
            drawn = [draw_bounding_boxes((image * 255).byte(), BOXES, LABELS, width=2) for image in batch]
            save_image(torch.stack(drawn) / 255, work / f"{number}.jpg")
        return 4 * (number + 1)

    inside_ms = []
    table(
        "ten boxes a frame, a grid per four",
        race({"streampipe": partial(saved, footage, work, None, inside_ms), "plain loop": plain}),
    )
    header("inside save", "p50, ms", "p99")
    row("four frames", *(f"{ms:.2f}" for ms in np.percentile(inside_ms, [50, 99])))


def encode(frames, path, height=1080, width=1920):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, ENCODER_OPTIONS, height=height, width=width, thread_type="FRAME")
        for number, frame in enumerate(frames):
            frame.pts, frame.time_base, frame.pict_type = number, Fraction(1, 30), 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return number + 1


def video(footage, work, frames=200):
    def drawn():
        for picture in itertools.islice(peers.captured(footage), frames):
            peers.plain_tensor(picture, 640, peers.letterbox(1080, 1920, 640))
            for (x1, y1, x2, y2), label in zip(
                ((BOXES - torch.tensor([0, 140] * 2)) * 3).int().tolist(), LABELS, strict=True
            ):
                cv2.rectangle(picture, (x1, y1), (x2, y2), (0, 255, 0), 3)
                cv2.putText(picture, label, (x1, y1 - 4), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 255, 0), 2)
            yield av.VideoFrame.from_ndarray(cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), "yuv420p")

    contenders = {
        "streampipe": partial(saved, footage, work / "a.mp4", frames),
        "decoding and encoding alone": lambda: encode(
            itertools.islice(peers.decoded(footage, 2), frames), work / "b.mp4"
        ),
        "OpenCV loop, same encoder": lambda: encode(drawn(), work / "c.mp4"),
    }
    table("an annotated H.264 video", race(contenders))


def beside_a_model(footage, _work):
    model, end = models.resnet18().eval(), seconds_of(footage, 200)

    @torch.inference_mode()
    def through(tensors):
        return sum(len(model(tensor)) for tensor in itertools.islice(tensors, 200))

    contenders = {
        "streampipe": lambda: through(batch.tensor for batch in streampipe.Pipeline(footage, size=224, end=end)),
        "OpenCV loop": lambda: through(peers.plain_loop(footage, 224, 1)),
        "tuned OpenCV": lambda: through(peers.tuned_opencv(footage, 224, 1)),
    }
    table("ResNet-18 on every core", race(contenders))


def measuring(footage, work):
    """Too small to see in a rate, so the meter's own calls for one frame are timed alone."""
    frame_s = peers.CORES / race({"ours": partial(ours, footage)})["ours"]
    header("the report's cost", "µs a frame", "share of its CPU time")
    for name, trace in ("measuring", None), ("with a trace", work / "trace.json"):
        pipe, state, frames = streampipe.Pipeline(footage, trace=trace), SourceState("a"), 20_000
        began_s = time.perf_counter()
        for index in range(frames):
            one_frame(pipe._graph.policy, Item(state, index, 0, 0, 0))
        pipe._graph.meter.flush()
        cost_s = (time.perf_counter() - began_s) / frames
        row(name, cost_s * 1e6, f"{cost_s / frame_s:.1%}")


def one_frame(policy, item):
    meter, now = policy.meter, policy.meter.clock.now
    for stage in "decode", "preprocess", "batch", "transfer":
        started_s = now()
        policy.passed(item, stage, started_s, now() - started_s)
    policy.judge_total(item, now())
    meter.deliver([item], [item.work_s], now())
    policy.observe("consumer", item.state, item.index, now(), 0, 0.001)


if __name__ == "__main__":
    run_parts(__doc__, grids, video, beside_a_model, measuring)
