"""Builds and loads the stand-in driver. A process that has loaded it can never use a real one."""

import ctypes
import re
import subprocess
import types
from pathlib import Path

import av
import numpy as np
import torch

SOURCE = Path(__file__).with_name("driver.c")


def load_driver(folder):
    """FFmpeg wants hundreds of functions to exist. Those that ``driver.c`` leaves out do nothing."""
    libraries = [
        path for path in (Path(av.__file__).parents[1] / "av.libs").glob("libav*") if "format" not in path.name
    ]
    wanted = {name for path in libraries for name in re.findall(rb"(?<=\0)cu(?:vid)?[A-Z]\w+(?=\0)", path.read_bytes())}
    wanted |= {b"cuvidUnmapVideoFrame64", b"cuvidDecodePicture"}
    idle = folder / "idle.c"
    idle.write_text("".join(f"__attribute__((weak)) int {name.decode()}(void) {{ return 0; }}\n" for name in wanted))
    for name, inputs in (
        ("libcuda.so.1", [SOURCE, idle]),
        ("libnvcuvid.so.1", ["-Wl,--no-as-needed", folder / "libcuda.so.1"]),
    ):
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-O1", f"-Wl,-soname,{name}", "-o", folder / name, *inputs], check=True
        )
        library = ctypes.CDLL(str(folder / name))
    return Driver(library)


class Driver:
    """Its counters and settings, by name."""

    def __init__(self, library):
        self._library = library

    def __getitem__(self, name):
        return ctypes.c_long.in_dll(self._library, name).value

    def __setitem__(self, name, value):
        ctypes.c_long.in_dll(self._library, name).value = value


class StandInCard:
    """For ``Card``. torch stays on the CPU, and reads the driver's memory in place."""

    index, engines, memory_bytes = 0, 3, 80 << 30

    def __init__(self, device):
        self.device = device

    def make_current(self):
        pass

    def mark(self):
        return types.SimpleNamespace(synchronize=lambda: None)

    def tensors_of(self, frame):
        sample, tensors = np.dtype("uint8" if frame.sw_format.name == "nv12" else "uint16"), []
        shapes = (frame.height, frame.width), (frame.height // 2, frame.width // 2, 2)
        for plane, shape in zip(frame.planes, shapes, strict=True):
            memory = (ctypes.c_char * (plane.line_size * shape[0])).from_address(plane.buffer_ptr)
            memory.frame = frame
            rows = np.ndarray((shape[0], frame.width), sample, memory, strides=(plane.line_size, sample.itemsize))
            tensors.append(torch.from_numpy(rows).view(shape))
        return tensors
