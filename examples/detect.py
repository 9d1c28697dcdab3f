"""Any model on a file, saved as an annotated video and as JSON Lines.

python examples/detect.py VIDEO yolo11n.pt                 # needs Ultralytics
python examples/detect.py VIDEO best.onnx                  # needs the onnx extra
python examples/detect.py VIDEO facebook/detr-resnet-50    # needs the hf extra
"""

import argparse
from collections import Counter

import streampipe

parser = argparse.ArgumentParser()
parser.add_argument("video")
parser.add_argument("model")
parser.add_argument("--threshold", type=float, default=0.5)
parser.add_argument("--fps", type=float)
arguments = parser.parse_args()

outputs = ["out/detect.mp4", "out/detect.jsonl"]
with streampipe.Pipeline(
    arguments.video, model=arguments.model, threshold=arguments.threshold, fps=arguments.fps, output=outputs
) as pipe:
    for batch in pipe:
        for frame, result in zip(batch.frames, batch.results, strict=True):
            print(f"{frame.time_s:.2f} s:", dict(Counter(result.labels)))
        pipe.save(batch)
print(pipe.report())
