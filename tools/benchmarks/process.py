"""What a process costs: the time to its first tensor, and its memory beside the released revision's.

python -m tools.benchmarks.process FOOTAGE [--parts starting memory]
"""

import itertools
import os
import statistics
import subprocess
import sys
from pathlib import Path

from tools.benchmarks.timing import header, row, run_parts

HERE, RELEASED = Path(__file__).parents[2], "fd423bf"
TIMED = """
import os, sys, time
began_s = time.perf_counter()
{}
print(time.perf_counter() - began_s, flush=True)
os._exit(0)
"""
FIRST_TENSOR = "import streampipe; batches = iter(streampipe.Pipeline(sys.argv[1])); next(batches).tensor"
PEAK = """
import pathlib, sys, time, numpy, streampipe
def mb(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if field in line) / 1024
path, size, batch_size, pause_s = sys.argv[1:]
pipe = streampipe.Pipeline(path, size=int(size), batch_size=int(batch_size))
streampipe.Preprocess(size=8)(numpy.zeros((64, 64, 3), "uint8"))
import av, streampipe.graph
pathlib.Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
before = mb("VmRSS")
for batch in pipe:
    time.sleep(float(pause_s) * len(batch.frames))
print(mb("VmHWM") - before)
"""


def figure(code, *arguments, checkout=HERE, **variables):
    program, variables = [sys.executable, "-P", "-c", code, *map(str, arguments)], os.environ | variables
    return float(subprocess.check_output(program, env=variables | {"PYTHONPATH": str(checkout)}))


def starting(footage, work, rounds=5):
    empty_caches = (str(work / str(number)) for number in itertools.count())
    ways = {
        "import torch": lambda: figure(TIMED.format("import torch")),
        "the first tensor": lambda: figure(TIMED.format(FIRST_TENSOR), footage),
        "the same, in the first run ever": lambda: figure(
            TIMED.format(FIRST_TENSOR), footage, NUMBA_CACHE_DIR=next(empty_caches)
        ),
    }
    times_s = [[way() for way in ways.values()] for _ in range(rounds)]
    medians_s = [statistics.median(each) for each in zip(*times_s, strict=True)]
    header("in a new process", "seconds", "more than the line above")
    for name, took_s, before_s in zip(ways, medians_s, [None, *medians_s], strict=False):
        row(name, f"{took_s:.2f}", f"{took_s - before_s:.2f}" if before_s else "")


def memory(footage, work):
    archive = subprocess.check_output(["git", "archive", RELEASED, "streampipe"], cwd=HERE)
    subprocess.run(["tar", "-x", "-C", work], input=archive, check=True)
    figure(PEAK, footage, 224, 1, 0, checkout=work)  # It compiles its kernels.
    header("peak MB above the imports", "caller", "streampipe", RELEASED)
    for (size, batch_size), pause_s in itertools.product([(640, 1), (640, 8), (224, 8)], (0, 0.005)):
        peaks = (figure(PEAK, footage, size, batch_size, pause_s, checkout=each) for each in (HERE, work))
        row(f"size {size}, batch {batch_size}", "5 ms a frame" if pause_s else "idle", *peaks)


if __name__ == "__main__":
    run_parts(__doc__, starting, memory)
