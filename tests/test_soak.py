import subprocess
import sys

import pytest

from tests.support import ROOT, needs_program


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("arguments", ["cameras --minutes 0.4", "cycles --count 100", "damage --count 300"])
def test_a_short_soak(arguments):
    if "cameras" in arguments:
        needs_program("mediamtx", "ffmpeg")
    result = subprocess.run(
        [sys.executable, "-m", "tools.soak", *arguments.split()],
        cwd=ROOT,
        capture_output=True,
        text=True,
        errors="replace",
    )
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
