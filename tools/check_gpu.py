"""Every CUDA test, with skips counted as failures, and then the GPU benchmark.

    python -m tools.check_gpu [FOOTAGE.mp4]

The test on real files runs if STREAMPIPE_CORPUS is set.
"""

import os
import subprocess
import sys

if __name__ == "__main__":
    strict = os.environ | {"STREAMPIPE_REQUIRE_CUDA": "1", "STREAMPIPE_REQUIRE_ALL": "1"}
    chosen = [] if "STREAMPIPE_CORPUS" in os.environ else ["-k", "not corpus"]
    chosen += ["--ignore", "tests/gpu/test_stepping_down.py"]  # It needs Triton's interpreter, which a card turns off.
    footage = sys.argv[1] if len(sys.argv) > 1 else "sample_videos/camera.mp4"
    code = subprocess.call([sys.executable, "-m", "pytest", "-q", "tests/gpu", *chosen], env=strict)
    sys.exit(code or subprocess.call([sys.executable, "-m", "tools.benchmarks.gpu", footage]))
