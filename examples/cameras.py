"""Several cameras with a latency budget. Under overload, the first one is the last to give anything up.

python examples/cameras.py URL_OR_FILE...
"""

import sys
import time

import streampipe

cameras = {
    f"camera {number}": streampipe.Source(location, priority=-number, loop="://" not in location)
    for number, location in enumerate(sys.argv[1:], 1)
}
budgets = {"total": "100ms:degrade", "batch": "15ms", "track": "5ms"}


def show(event):
    print(f"{event.time_s:5.1f} s  {event.message}")


with streampipe.Pipeline(cameras, batch_size=len(cameras), budgets=budgets, on_event=show, duration=5) as pipe:
    for batch in pipe:
        time.sleep(0.01)  # your model
        with pipe.stage("track"):
            brightness = {frame.source: image.mean() for frame, image in zip(batch.frames, batch.tensor, strict=True)}
print(pipe.report())
