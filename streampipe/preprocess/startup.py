"""Having the CPU kernel ready before the clock starts: loaded from the disk or, the first time, compiled."""

import contextlib
import os
import subprocess
from collections.abc import Iterator

import numpy as np

from streampipe.options.style import Style
from streampipe.picture import Format, Picture
from streampipe.preprocess.cpu import NO_TONE_MAP, Kernel, bind_once, kernel_for
from streampipe.preprocess.geometry import place
from streampipe.preprocess.kernel import jit
from streampipe.preprocess.kernel.convert import convert
from streampipe.preprocess.kernel.program import F32, WOVEN, Program
from streampipe.preprocess.kernel.simd import LANES
from streampipe.preprocess.kernel.taps import Taps
from streampipe.runtime.cores import usable_cores
from streampipe.runtime.helpers import start_helper

_BLANK = Picture((np.zeros((2, 4 * LANES, 3), np.uint8),), Format(2, 4 * LANES))
_WHOLE = place(_BLANK.format.size, None, "stretch")


@contextlib.contextmanager
def loading_kernel() -> Iterator[None]:
    """For heavy imports. If the kernel must be compiled, another process does half of that meanwhile."""
    helper = None
    if usable_cores() > 1 and jit.is_yet_to_be_kept(convert):
        jit.say_compiling()
        with contextlib.suppress(OSError):  # Then this process does it all.
            helper = start_helper(__name__, subprocess.DEVNULL)
    try:
        yield
        kernel = _blank_kernel()
        if helper:
            helper.wait()
        kernel.bind(_BLANK, np.empty(kernel.plan.shape, np.uint8))()
    finally:
        if helper:
            helper.kill()
            helper.wait()


def load_kernel() -> None:
    """It serves every format of picture, and every type of tensor."""
    if not convert.signatures:
        with loading_kernel():
            pass


def load_planning() -> None:
    """The same for ``bind_once``."""
    bind_once(_BLANK, _WHOLE, Style(), np.empty(_BLANK.format.shapes[0], np.uint8))()


def _blank_kernel() -> Kernel:
    return kernel_for(_BLANK.format, _WHOLE, Style())


def _compile_without_a_plan() -> None:
    """The helper's half. A plan would need the other half, so ``convert`` is given a program with nothing to do."""
    table, taps = np.zeros((1, 1), F32), Taps(np.zeros(1, np.uint32), np.zeros((2, 1), F32))
    program = Program(
        components=np.zeros((1, WOVEN + 1), np.intp),
        rounds=np.zeros(1, np.uint8),
        rows=(taps, taps),
        content=(0, 0, 0, 0),
        columns=0,
        transposed=False,
        pitch=LANES,
        matrix=table,
        tone=NO_TONE_MAP,
        levels=table,
        grey=table[0],
        padding=table,
        kind=0,
    )
    convert((0,) * 6, program, np.zeros((0, 0, 0), np.uint8))


if __name__ == "__main__":
    _compile_without_a_plan()
    os._exit(0)  # Its parent is waiting, and tidying numba up takes a while.
