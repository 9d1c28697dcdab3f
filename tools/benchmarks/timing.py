"""Timing contenders side by side."""

import argparse
import gc
import multiprocessing
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np


def race(contenders, repeats=3):
    """Each contender does the whole job and returns how many frames it made. Returns the median rates.

    They take turns, so that a busy neighbour on a shared machine slows them alike.
    """
    rates = {name: [] for name in contenders}
    for _ in range(repeats):
        for name, run in contenders.items():
            gc.collect()
            began = time.perf_counter()
            frames = run()
            rates[name].append(frames / (time.perf_counter() - began))
    return {name: statistics.median(each) for name, each in rates.items()}


def check_same(name, ours, theirs, levels):
    """A peer only counts if it makes the same picture. Both are in 0..1."""
    error = float(np.abs(np.asarray(ours, np.float32) - np.asarray(theirs, np.float32)).mean()) * 255
    if not error <= levels:
        raise SystemExit(f"{name} differs from streampipe by {error:.2f} levels on average, so they do different work")
    return error


def row(*cells):
    """A line of a Markdown table."""
    print(
        "| " + " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def count(batches):
    return sum(len(batch.frames) for batch in batches)


def table(title, rates):
    header(title, "per second", "streampipe's ratio")
    for name, rate in rates.items():
        row(name, f"{rate:,.1f}" if rate < 100 else rate, f"{rates['streampipe'] / rate:.2f}")


def run_parts(description, *parts):
    """For a benchmark whose parts each take one clip and a scratch folder."""
    multiprocessing.set_start_method("fork")  # DataLoader workers then start without importing torch again.
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("footage", type=Path, help="a 1080p video")
    parser.add_argument("--parts", nargs="+", choices=named, default=list(named))
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as work:
            named[name](arguments.footage, Path(work))


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)
