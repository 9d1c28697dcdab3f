"""A stand-in detector that replays stored detections, and the scoring of carried boxes against them."""

import json
import time

import numpy as np
import torch
from torchvision.ops import box_iou

import streampipe

CLIPS = {
    "retail": ("retail_cctv_1080p30_hevc.mp4", "retail_cctv.jsonl"),
    "pedestrians": ("pedestrians_1080p25_h264.h264", "pedestrians.jsonl"),
    "highway": ("highway_1080p24_h264.mp4", "highway.jsonl"),
}
PASSED_ON, CONFIDENT = 0.7, 0.9


class Replay:
    """It knows each frame by its tensor, so a pipeline must run with ``options``."""

    def __init__(self, corpus, name, frames=None):
        self.clip, stored = corpus / "footage" / CLIPS[name][0], corpus / "detections" / CLIPS[name][1]
        lines = [json.loads(line) for line in stored.read_text().splitlines()[:frames]]
        self.stored = [
            streampipe.Result(boxes=each["boxes"], labels=each["labels"], scores=each["scores"]) for each in lines
        ]
        self.options, self.calls, self.delay_s, self._indices = {"size": 96, "dtype": "uint8"}, 0, 0.0, {}
        for batch in streampipe.Pipeline(self.clip, **self.options):
            self._indices.setdefault(batch.tensor.numpy().tobytes(), (frame := batch.frames[0]).index)
            if frame.index == len(lines) - 1:
                break
        self.interval_s = frame.time_s / frame.index
        self.options |= {"end": frame.time_s + self.interval_s / 2, "threshold": PASSED_ON}

    def __call__(self, tensor):
        self.calls += len(tensor)
        time.sleep(self.delay_s)
        return [self.stored[self._indices[image.numpy().tobytes()]] for image in tensor]

    def run(self, **options):
        """Each delivered frame's result by its index, and the report."""
        self.calls = 0
        with streampipe.Pipeline(self.clip, model=self, **options) as pipe:
            results = {f.index: r for batch in pipe for f, r in zip(batch.frames, batch.results, strict=True)}
        return results, pipe.report().to_dict()

    def score(self, results):
        """The share of confident boxes that are matched at IoU 0.5, and the share of ours that match any stored box."""
        matched, right = [], []
        for index, result in results.items():
            stored = self.stored[index]
            is_match = box_iou(torch.from_numpy(stored.boxes), torch.from_numpy(result.boxes)).numpy() >= 0.5
            matched += is_match.any(axis=1)[stored.scores >= CONFIDENT].tolist()
            right += is_match.any(axis=0).tolist()
        return float(np.mean(matched)), float(np.mean(right))
