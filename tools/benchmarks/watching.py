"""What a viewer of the live page costs the pipeline's process, with sixteen 1080p cameras and 20 boxes on each.

python -m tools.benchmarks.watching FOOTAGE
"""

import json
import threading
import time
import urllib.request

import streampipe
from tools.benchmarks.timing import ffmpeg, header, row, run_parts

SECONDS = 15
BOXES = streampipe.Result(
    boxes=[(90 * i, 40 * i, 90 * i + 80, 40 * i + 200) for i in range(20)], labels=["person"] * 20
)


def view_wall(url, until_s):
    """As the page asks."""
    serials, pictures = {}, 0
    while time.monotonic() < until_s:
        with urllib.request.urlopen(f"{url}figures?have={','.join(serials.values())}") as answer:
            new = {
                each["name"]: str(each["picture"]["serial"]) for each in json.load(answer)["tiles"] if "picture" in each
            }
        serials, pictures = serials | new, pictures + len(new)
        time.sleep(0.3)
    return pictures


def view_one(url, until_s):
    serial, pictures = 0, 0
    while time.monotonic() < until_s:
        with urllib.request.urlopen(f"{url}picture?source=0&after={serial}") as answer:
            serial, pictures = answer.headers.get("X-Serial", serial), pictures + bool(answer.read())
    return pictures


def measure(title, clip, count, view):
    cameras = {str(number): streampipe.Source(clip, loop=True) for number in range(count)}
    with streampipe.Pipeline(cameras, serve=0, batch_size=count) as pipe:
        (reader := threading.Thread(target=lambda: [pipe.save(each, [BOXES] * len(each)) for each in pipe])).start()
        time.sleep(2)
        server = next(thread for thread in threading.enumerate() if thread.name.endswith("serve"))
        clock = time.pthread_getcpuclockid(server.ident)
        began_s = time.clock_gettime(clock)
        pictures = view(pipe.url, time.monotonic() + SECONDS)
        row(title, f"{(time.clock_gettime(clock) - began_s) / SECONDS:.1%}", f"{pictures / SECONDS:.1f}")
        pipe.close()
        reader.join()


def watching(footage, work):
    ffmpeg("-i", footage, "-an", "-r", 5, "-bf", 0, "-preset", "veryfast", slow := work / "5fps.mp4")
    ffmpeg("-i", footage, "-an", "-r", 30, "-bf", 0, "-preset", "veryfast", fast := work / "30fps.mp4")
    header("viewer", "share of a core", "pictures a second")
    measure("none", slow, 16, lambda *_: time.sleep(SECONDS) or 0)
    measure("a wall of 16 at 5 fps", slow, 16, view_wall)
    measure("one camera at 30 fps, large", fast, 1, view_one)


if __name__ == "__main__":
    run_parts(__doc__, watching)
