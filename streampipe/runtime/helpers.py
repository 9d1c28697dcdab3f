"""Helper processes."""

import os
import subprocess
import sys


def start_helper(module: str, streams: int) -> "subprocess.Popen[bytes]":
    """Run one of our modules, with this process's import path. ``streams`` is for its standard input and output."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=streams,
        stdout=streams,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        start_new_session=True,  # out of reach of the terminal's Ctrl-C
    )
