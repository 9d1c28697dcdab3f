import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from streampipe.runtime.cores import usable_cores
from tests.support import missing, needs_module, needs_program, our_threads
from tools.cameras import CameraServer, wait_until
from tools.clips import write_clip

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a camera in real time, which leaves a core free."""
    return min(usable_cores() + 1, 8)


def pytest_collection_modifyitems(items):
    """Once a process has been Ray's driver, its forked children crash in gRPC."""
    items.sort(key=lambda item: item.path.parent.name == "ray")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        (pytest.fail if os.environ.get("STREAMPIPE_REQUIRE_CUDA") else pytest.skip)("needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    wait_until(lambda: not our_threads(), "threads to end", 8)


@pytest.fixture
def clip(tmp_path):
    """Makes a clip: ``clip("name.mp4", frames, ...)``."""
    numbers = itertools.count()
    return lambda name=None, *arguments, **settings: write_clip(
        tmp_path / (name or f"clip{next(numbers)}.mp4"), *arguments, **settings
    )


@pytest.fixture(scope="session")
def short(tmp_path_factory):
    """Sixty numbered frames at 30 fps, with B-frames and a keyframe every ten."""
    return write_clip(tmp_path_factory.mktemp("clips") / "short.mp4", 60, options={"g": "10", "sc_threshold": "0"})


@pytest.fixture(scope="session")
def camera_clip(tmp_path_factory):
    """Ten seconds as a camera encodes them, large enough that a frame takes several network packets."""
    options = {"g": "15", "bf": "0", "sc_threshold": "0", "preset": "ultrafast"}
    return write_clip(tmp_path_factory.mktemp("clips") / "camera.mp4", 300, (240, 320), options=options)


@pytest.fixture
def server(tmp_path):
    needs_program("mediamtx", "ffmpeg")
    with CameraServer(tmp_path, password="p@ss#w0rd") as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    needs_module("playwright")
    needs_program("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed one for 127.0.0.1, and its key."""
    needs_program("openssl")
    files = [str(tmp_path_factory.mktemp("tls") / name) for name in ("certificate.pem", "key.pem")]
    settings = "-x509 -newkey rsa:2048 -nodes -subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", "req", *settings.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True
    )
    return files


@pytest.fixture(scope="session")
def corpus():
    if "STREAMPIPE_CORPUS" not in os.environ:
        pytest.skip("set STREAMPIPE_CORPUS to a folder of real files")
    folder = Path(os.environ["STREAMPIPE_CORPUS"])
    if not folder.is_dir():
        missing(f"the corpus at {folder}")
    return folder


# A shell that starts pytest in the background has it ignore Ctrl-C, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
