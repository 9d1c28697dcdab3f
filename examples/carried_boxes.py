"""Draw what ``detect_every`` does: the detector sees two frames of the sample clip, and the ones between get boxes too.

python examples/carried_boxes.py [PICTURE.png]
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import streampipe

CLIP = Path(__file__).parents[1] / "sample_videos/camera.mp4"
PAINT = {"bus": (245, 195, 30), "red car": (210, 40, 40), "blue car": (40, 90, 210)}
EVERY, SHOWN = 15, (0, 5, 10, 15)


def find_by_paint(tensor):
    """A stand-in for a network, so that nothing has to be downloaded."""
    found = []
    for image in tensor.numpy():
        boxes = {
            label: cv2.boundingRect(cv2.inRange(image, np.subtract(paint, 12), np.add(paint, 12)))
            for label, paint in PAINT.items()
        }
        boxes = {label: (x, y, x + width, y + height) for label, (x, y, width, height) in boxes.items() if width}
        found.append({"boxes": list(boxes.values()), "labels": list(boxes)})
    return found


def tile(frame, result):
    image, color = frame.image(), (0, 255, 255) if result.carried else (255, 255, 255)
    for x1, y1, x2, y2 in result.boxes.round().astype(int).tolist():
        cv2.rectangle(image, (x1 - 6, y1 - 6), (x2 + 6, y2 + 6), color, 9)
    image = cv2.resize(image[380:], None, fx=0.28, fy=0.28, interpolation=cv2.INTER_AREA)
    image = cv2.copyMakeBorder(image, 28, 2, 2, 2, cv2.BORDER_CONSTANT)
    words = f"frame {frame.index}: " + ("carried" if result.carried else "seen by the model")
    return cv2.putText(image, words, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, color, 1, cv2.LINE_AA)


options = {"size": None, "dtype": "uint8", "layout": "hwc", "start": 2, "end": 2.6}
with streampipe.Pipeline(CLIP, model=find_by_paint, detect_every=EVERY, **options) as pipe:
    tiles = [tile(batch.frames[0], batch.results[0]) for number, batch in enumerate(pipe) if number in SHOWN]

path = sys.argv[1] if sys.argv[1:] else "carried.png"
cv2.imwrite(path, np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])[..., ::-1])
print(path)
