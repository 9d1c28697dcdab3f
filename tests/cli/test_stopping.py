"""Ctrl-C and SIGTERM, at each point of a command."""

import contextlib
import json
import signal
import subprocess
import sys

import pytest

from tests.support import adds_up
from tools.cameras import wait_until


@contextlib.contextmanager
def running(*arguments, **settings):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "streampipe", *map(str, arguments)], **pipes, **settings) as process:
        try:
            yield process
        finally:
            process.kill()


def stopped(process, number):
    process.send_signal(number)
    out, err = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in err
    return out


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("copies", [1, 2000])
def test_a_run_writes_every_delivered_frame_and_its_report(short, tmp_path, number, copies):
    sources = [short, "--loop"] if copies == 1 else [short] * copies
    with running("run", *sources, "--size", 32, "--json", "--output", out := tmp_path / "a.jsonl") as process:
        wait_until(out.exists, "the first frame", 90)
        report = json.loads(stopped(process, number))
    assert sum(source["delivered"] for source in adds_up(report).values()) == len(out.read_text().splitlines())


def test_a_stop_while_the_model_loads_does_not_wait_for_it_and_still_gives_a_report(short, tmp_path):
    (tmp_path / "slow.py").write_text("import time\nopen('loading', 'w')\ntime.sleep(999)\n")
    with running("run", short, "--model", "slow:model", "--json", "--report", "a.json", cwd=tmp_path) as process:
        wait_until((tmp_path / "loading").exists, "the model to load", 90)
        report = json.loads(stopped(process, signal.SIGTERM))
    assert report == json.loads((tmp_path / "a.json").read_text())
    assert report["sources"]["short.mp4"]["read"] == 0


def test_a_model_that_swallows_every_exception_cannot_swallow_a_stop(short, tmp_path):
    (tmp_path / "greedy.py").write_text(
        "import contextlib, time\ndef model(tensor):\n"
        "    with contextlib.suppress(BaseException):\n        time.sleep(0.2)\n"
    )
    with running("run", short, "--loop", "--model", "greedy:model", "--output", "a.jsonl", cwd=tmp_path) as process:
        wait_until((tmp_path / "a.jsonl").exists, "the first frame", 90)
        assert "frames in" in stopped(process, signal.SIGINT)


def test_a_stopped_pack_leaves_nothing(short, tmp_path):
    with running("pack", *[short] * 2000, "--size", 32, "--output", tmp_path / "pack") as process:
        wait_until(lambda: any(path.stat().st_size > 10**4 for path in tmp_path.glob(".*/frames.npy")), "frames", 90)
        stopped(process, signal.SIGTERM)
    assert not list(tmp_path.iterdir())
