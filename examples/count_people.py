"""Count people who cross the middle of the picture. Needs ``pip install supervision trackers``.

python examples/count_people.py VIDEO_OR_CAMERA MODEL
"""

import sys
from collections import defaultdict
from functools import partial

import cv2
import supervision
from trackers import ByteTrackTracker

import streampipe

trackers, lines = defaultdict(ByteTrackTracker), {}  # for each source


def draw_line(counts, image, frame, _result):
    height, width = frame.size
    cv2.line(image, (width // 2, 0), (width // 2, height), (255, 255, 0), 2)
    cv2.putText(image, counts[frame.source], (width // 2 + 8, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 0), 2)


with streampipe.Pipeline(
    sys.argv[1], model=sys.argv[2], classes=["person"], output=["out/people.mp4", "out/people.jsonl"]
) as pipe:
    for batch in pipe:
        tracked = []
        for frame, result in zip(batch.frames, batch.results, strict=True):
            if frame.source not in lines:
                height, width = frame.size
                ends = supervision.Point(width / 2, 0), supervision.Point(width / 2, height)
                lines[frame.source] = supervision.LineZone(*ends, [supervision.Position.CENTER])
            with pipe.stage("track"):
                people = trackers[frame.source].update(result.to_supervision())
                people = people[people.tracker_id >= 0]  # The rest are not confirmed yet.
                lines[frame.source].trigger(people)
            tracked.append(people)
        counts = {source: f"in {line.in_count}, out {line.out_count}" for source, line in lines.items()}
        pipe.save(batch, tracked, draw=partial(draw_line, counts))

for source, line in lines.items():
    print(f"{source}: {line.in_count} to the right, {line.out_count} to the left")
