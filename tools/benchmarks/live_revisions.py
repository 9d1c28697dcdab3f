"""Cameras read by this checkout and by another, in turns.

git worktree add /tmp/other REVISION
python -m tools.benchmarks.live_revisions /tmp/other FOOTAGE [--parts idle many] [--seconds 12]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np

from tools.benchmarks.live import WARM_UP_S, cameras, measure, ours, p
from tools.benchmarks.sender import RATE, make_clip
from tools.benchmarks.timing import header, row
from tools.cameras import CameraServer


def _read(checkout, urls, sender, seconds, options, results):
    sys.path.insert(0, checkout)
    import streampipe

    assert streampipe.__file__.startswith(checkout)
    next(iter(streampipe.Pipeline(Path(checkout, "sample_videos/camera.mp4"))))  # loads the libraries
    before_s = sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
    rows = measure(ours(urls, **options), sender, seconds)
    results.put((rows, (sum(resource.getrusage(resource.RUSAGE_SELF)[:2]) - before_s) / (seconds + WARM_UP_S)))


def read_with(checkout, urls, sender, seconds, **options):
    """``measure``'s rows, and the cores that it kept busy."""
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_read, args=(checkout, urls, sender, seconds, options, results := context.Queue()))
    process.start()
    found = results.get(timeout=seconds + 120)
    process.join()
    return found


def idle(server, clips, checkouts, arguments):
    header("one camera, idle caller", "checkout", "p50 ms", "p99 ms")
    for codec, clip in clips.items():
        with cameras(server, clip, 1) as (urls, sender):
            rounds = [[read_with(each, urls, sender, arguments.seconds)[0] for each in checkouts] for _ in range(2)]
        for checkout, parts in zip(checkouts, zip(*rounds, strict=True), strict=True):
            row(codec, checkout, p(np.concatenate(parts), 50), p(np.concatenate(parts), 99))


def many(server, clips, checkouts, arguments):
    """Held: 99% of all frames, with p99 under 100 ms."""
    header("cameras", "checkout", "frames delivered", "p99 ms", "cores busy", "held")
    for count in arguments.counts:
        with cameras(server, clips["H.264"], count) as (urls, sender):
            for checkout in checkouts:
                rows, cores = read_with(checkout, urls, sender, arguments.seconds, budgets={"total": "100ms"})
                share = len(rows) / (count * RATE * arguments.seconds)
                row(
                    count,
                    checkout,
                    f"{share:.1%}",
                    p(rows, 99),
                    f"{cores:.2f}",
                    share >= 0.99 and float(p(rows, 99)) < 100,
                )


def main():
    parts = {"idle": idle, "many": many}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seconds", type=float, default=12)
    parser.add_argument("--counts", type=int, nargs="+", default=list(range(6, 15)))
    arguments = parser.parse_args()
    checkouts = [str(Path(__file__).parents[2]), str(arguments.other.resolve())]
    with tempfile.TemporaryDirectory() as folder, CameraServer(Path(folder)) as server:
        clips = {"H.264": make_clip(arguments.footage, Path(folder, "h264.mp4"))}
        if "idle" in arguments.parts:
            clips["HEVC, 4 slices"] = make_clip(arguments.footage, Path(folder, "hevc.mp4"), hevc_slices=4)
        for name in arguments.parts:
            parts[name](server, clips, checkouts, arguments)


if __name__ == "__main__":
    main()
