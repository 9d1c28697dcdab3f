"""The first run ever, which compiles."""

import os
import pty
import subprocess
import sys

import pytest

from streampipe.runtime.cores import usable_cores
from tests.support import python

FIRST_TENSOR = """
import sys, streampipe
from streampipe.preprocess.kernel.convert import convert
for dtype in "float32", "uint8":
    print(float(next(iter(streampipe.Pipeline(sys.argv[1], size=32, dtype=dtype))).tensor.sum()))
print(len(convert.stats.cache_hits), len(convert.stats.cache_misses))
"""


@pytest.mark.skipif(usable_cores() < 2, reason="one core compiles it all itself")
def test_the_helper_compiles_the_very_kernel_that_the_run_needs(short, tmp_path):
    cold = python(FIRST_TENSOR, short, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert cold.splitlines()[-1] == "1 0" and cold == python(FIRST_TENSOR, short)


def test_without_its_helper_the_command_compiles_all_itself_and_says_why_it_waits(short, tmp_path):
    code = "import sys; from streampipe.cli import main; sys.executable = '/nowhere'; main()"
    program = [sys.executable, "-c", code, "run", str(short)]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    for notices in 1, 0:
        screen, terminal = pty.openpty()
        subprocess.run(program, env=environment, stdout=terminal, stderr=terminal, check=True)
        os.close(terminal)
        with open(screen, "rb", buffering=0) as shown:
            assert shown.read(4096).count(b"compiling kernels") == notices
