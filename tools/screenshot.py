"""Makes docs/report.png and docs/wall.jpg, from the sample clip. Needs chromium.

python -m tools.screenshot [FOLDER]
"""

import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

import streampipe
from tools.benchmarks.timing import ffmpeg
from tools.cameras import CameraServer, free_port

ROOT = Path(__file__).parents[1]
CLIP = ROOT / "sample_videos/camera.mp4"
PLACES = "door yard gate lobby ramp dock stairs lift hall canteen store roof kiosk garage".split()  # noqa: SIM905


def report(browser, work, folder):
    """Two cameras, and code that turns slow halfway."""
    cameras = {"door": streampipe.Source(CLIP, loop=True), "yard": streampipe.Source(CLIP, loop=True, fps=15)}
    with streampipe.Pipeline(cameras, duration=12, budgets={"total": "60ms"}) as pipe:
        for batch in pipe:
            time.sleep(0.045 if batch.frames[0].time_s > 5 else 0.012)
    pipe.report().save(path := work / "run.html")
    page = browser.new_page(viewport={"width": 1180, "height": 1090})
    page.goto(path.as_uri())
    page.screenshot(path=folder / "report.png")


def find_colourful(tensor):
    found = []
    for image in tensor.numpy():
        stats = cv2.connectedComponentsWithStats((np.ptp(image, axis=0) > 0.45).astype(np.uint8))[2][1:]
        boxes = [(x, y, x + width, y + height) for x, y, width, height, area in stats.tolist() if 25 < area < 900]
        found.append({"boxes": boxes, "labels": ["car"] * len(boxes)})
    return found


def wall(browser, work, folder):
    """Sixteen cameras, of which one dies and one is never there."""
    ffmpeg("-i", CLIP, "-s", "640x360", "-r", 15, "-g", 15, "-bf", 0, clip := work / "small.mp4")
    with CameraServer(work) as server:
        publisher = server.publish("cam", clip)
        cameras = {name: streampipe.Source(clip, loop=True) for name in PLACES}
        cameras |= {"car park": server.url("cam"), "back gate": f"rtsp://127.0.0.1:{free_port()}/cam"}
        with streampipe.Pipeline(cameras, size=160, model=find_colourful, batch_size=4, serve=0) as pipe:
            (reader := threading.Thread(target=lambda: sum(1 for _ in pipe))).start()
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            page.goto(pipe.url)
            page.wait_for_function("() => document.querySelectorAll('figure:not(.old)').length === 15")
            publisher.kill()
            page.wait_for_timeout(12_000)
            page.screenshot(path=folder / "wall.jpg", quality=80)
            pipe.close()
            reader.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for make in report, wall:
            make(chromium, Path(scratch), Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs")
