"""This checkout beside another, in turns: python -m tools.benchmarks.revisions OTHER_CHECKOUT SOURCE...

It times the README's command, and each source at full speed through the command and through Python.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parents[2]
ROUNDS = int(os.environ.get("ROUNDS", 5))
LIBRARY = """
import sys, streampipe
for _ in (pipe := streampipe.Pipeline(sys.argv[1:])):
    pass
print(pipe.report().to_json())
"""


def measure(checkout, arguments):
    """The process's seconds from start to exit, and the frames a second in its report."""
    with tempfile.TemporaryDirectory() as work:
        began_s, variables = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout)}
        done = subprocess.run([sys.executable, *arguments], cwd=work, env=variables, capture_output=True, check=True)
        took_s, report = time.perf_counter() - began_s, json.loads(done.stdout)
    return took_s, sum(source["delivered"] for source in report["sources"].values()) / report["duration_s"]


def compare(name, checkouts, arguments):
    rounds = [[measure(checkout, arguments) for checkout in checkouts] for _ in range(ROUNDS + 1)][1:]  # One warms up.
    (our_s, our_fps), (their_s, their_fps) = (
        map(statistics.median, zip(*results, strict=True)) for results in zip(*rounds, strict=True)
    )
    print(f"{name}: {our_s:.2f} s against {their_s:.2f}; {our_fps:.1f} fps against {their_fps:.1f}", flush=True)


def main(other, *sources):
    checkouts, run = (HERE, Path(other).absolute()), ["-m", "streampipe", "run", "--json"]
    sample = HERE / "sample_videos/camera.mp4"
    compare("the README's command", checkouts, [*run, sample, "--fps", "30", "--output", "out/"])
    for source in map(os.path.abspath, sources):
        compare(f"{Path(source).name}, command", checkouts, [*run, source])
        compare(f"{Path(source).name}, Python", checkouts, ["-c", LIBRARY, source])


if __name__ == "__main__":
    main(*sys.argv[1:])
