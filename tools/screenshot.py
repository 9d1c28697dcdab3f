"""Makes docs/report.png: two cameras on the sample clip, and a model that turns slow halfway. Needs chromium."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

import streampipe

ROOT = Path(__file__).parents[1]


def run(page_path):
    clip = ROOT / "sample_videos/camera.mp4"
    cameras = {"door": streampipe.Source(clip, loop=True), "yard": streampipe.Source(clip, loop=True, fps=15)}
    with streampipe.Pipeline(cameras, duration=12, budgets={"total": "60ms"}) as pipe:
        for batch in pipe:
            time.sleep(0.045 if batch.frames[0].time_s > 5 else 0.012)
    pipe.report().save(page_path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        run(path := Path(sys.argv[1] if len(sys.argv) > 1 else f"{folder}/run.html").absolute())
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 1180, "height": 1010}
        )
        page.goto(path.as_uri())
        page.screenshot(path=ROOT / "docs/report.png")
