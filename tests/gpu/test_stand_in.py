import os
import subprocess
import sys

import pytest

from tests.support import ROOT, needs_program


@pytest.mark.skipif(sys.platform != "linux", reason="only PyAV's Linux wheels load NVIDIA's driver by that name")
def test_nvdec_on_a_stand_in_driver():
    needs_program("cc", "ffmpeg")
    run = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/gpu/stand_in/cases.py"]
    result = subprocess.run(
        run, cwd=ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
