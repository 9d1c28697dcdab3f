import json
import os
import subprocess
import sys

import numpy as np
import pytest

from streampipe.cli.capacity_search import Trial, search
from streampipe.decode.decoder import DecoderFactory
from tests.support import SAMPLE, adds_up, command, ffmpeg, play
from tools.cameras import free_port
from tools.clips import numbered


def test_the_main_job(tmp_path):
    result = command("run", SAMPLE, "--fps", 30, "--output", "out/", "--report", "r/run.json", cwd=tmp_path)
    assert result.returncode == 0 and "implies --realtime" in result.stderr and "All is well" in result.stdout
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"camera-{i:06d}.jpg" for i in range(0, 150, 30)
    ]
    report = json.loads((tmp_path / "r/run.json").read_text())
    assert adds_up(report)["camera.mp4"]["delivered"] == 150 and report["duration_s"] > 4.9


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "streampipe", "run", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--budget" in result.stdout and "typer" in loaded and not loaded & {"torch", "numpy", "av", "numba", "cv2"}


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["gone.mp4"], 1, "gone.mp4: no such file"),
        (["empty.mp4"], 1, "empty.mp4: the file is empty"),
        (["unfinished.mp4"], 1, "unfinished.mp4: an unfinished MP4"),
        (["text.mp4"], 1, "text.mp4: not a video"),
        (["audio.mp4"], 1, "audio.mp4: has no video stream"),
        (["text.png"], 1, "text.png: not an image"),
        (["a.mp4", "--output", "a.mp4/x"], 1, "cannot write"),
        ([], 2, "no source"),
        (["a.mp4", "--fit", "strech"], 2, "did you mean 'stretch'"),
        (["a.mp4", "--size", "big"], 2, "HEIGHTxWIDTH"),
        (["a.mp4", "--fps", "fast"], 2, "--fps"),
        (["a.mp4", "--fsp", "3"], 2, "--fsp"),
        (["a.mp4", "--budget", "nonsense=5ms"], 2, "decode, preprocess"),
        (["a.mp4", "--report", "a.txt"], 2, ".json or .html"),
        (["a.mp4", "--model", "fasterrcnn"], 2, "fasterrcnn_resnet50_fpn"),
        (["a.mp4", "--fit", "rtsp://admin:w0rd@host/a"], 2, "rtsp://host/a"),
    ],
)
def test_a_mistake_gets_one_clear_line_and_its_exit_code(short, tmp_path, arguments, code, words):
    for name, data in {
        "a.mp4": short.read_bytes(),
        "unfinished.mp4": short.read_bytes()[:3000],
        "empty.mp4": b"",
        "text.mp4": b"text " * 99,
        "text.png": b"text",
    }.items():
        (tmp_path / name).write_bytes(data)
    if "audio.mp4" in arguments:
        ffmpeg("-f", "lavfi", "-i", "sine=d=0.2", tmp_path / "audio.mp4")
    result = command("run", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1) and words in result.stderr


@pytest.mark.parametrize(("arguments", "code"), [(["--budget", "preprocess=0.001us:fail"], 3), (["gone.mp4"], 1)])
def test_the_report_is_given_when_a_run_fails(short, tmp_path, arguments, code):
    result = command("run", short, *arguments, "--json", "--report", tmp_path / "a.html")
    assert (
        result.returncode == code
        and adds_up(json.loads(result.stdout))["short.mp4"]["read"]
        and (tmp_path / "a.html").exists()
    )


def test_a_camera_that_never_connects_is_exit_code_1():
    result = command("run", f"rtsp://admin:w0rd@127.0.0.1:{free_port()}/a", "--duration", 0.5, "--json")
    assert result.returncode == 1 and "refused" in result.stderr and "w0rd" not in result.stdout + result.stderr


def test_a_function_as_the_model(short, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def find(tensor):\n    print(tuple(tensor.shape))\n    return [{'boxes': "
        "[[0, 0, 16, 16]], 'labels': ['=x']}] * len(tensor)\n"
        "find.options = {'size': 32, 'fit': 'stretch'}\n"
    )
    result = command(
        "run", short, "--model", "mine:find", "--batch-size", 30, "--output", "a.jsonl", "--json", cwd=tmp_path
    )
    assert json.loads(result.stdout)["stages"]["model"]["count"] == 60 and result.stderr.count("(30, 3, 32, 32)") == 3
    assert [json.loads(line)["boxes"] for line in (tmp_path / "a.jsonl").read_text().splitlines()] == [
        [[0, 0, 64, 48]]
    ] * 60


def test_a_config_file_with_flags_on_top(short, tmp_path):
    (tmp_path / "a.toml").write_text(
        'size = 32\nfps = 5\n[budgets]\ntotal = "9s"\n[sources]\n'
        'door = "${CLIP}"\n[sources.yard]\nlocation = "${CLIP}"\nfps = 1\n'
    )
    result = command(
        "run",
        "--config",
        tmp_path / "a.toml",
        "--size",
        16,
        "--budget",
        "decode=8s",
        "--json",
        env=os.environ | {"CLIP": str(short)},
    )
    report = json.loads(result.stdout)
    assert {name: source["delivered"] for name, source in report["sources"].items()} == {"door": 10, "yard": 2}
    assert (report["options"]["size"], set(report["options"]["budgets"])) == ([16, 16], {"total", "decode"})


def test_report_makes_a_page_and_exits_3_on_a_regression(short, tmp_path):
    report = json.loads(command("run", short, "--size", 32, "--report", "old.json", "--json", cwd=tmp_path).stdout)
    report["stages"]["decode"]["p99_ms"] += 50
    (tmp_path / "new.json").write_text(json.dumps(report))
    assert (
        command("report", "old.json", "--output", "a.html", cwd=tmp_path).returncode == 0
        and "Plotly" in (tmp_path / "a.html").read_text()
    )
    assert command("report", "old.json", "--baseline", "new.json", cwd=tmp_path).returncode == 0
    result = command("report", "new.json", "--baseline", "old.json", cwd=tmp_path)
    assert result.returncode == 3 and "decode p99" in result.stdout.splitlines()[-1]


def test_probe(clip):
    path = clip(
        None,
        50,
        rate=25,
        options={"g": "20", "sc_threshold": "0"},
        prepare=lambda stream: stream.set_display_rotation(-90),
    )
    facts = json.loads(command("probe", path, "--json").stdout)
    assert [facts[key] for key in ("codec", "height", "width", "rotation", "fps", "frames")] == [
        "h264",
        128,
        96,
        90,
        25,
        50,
    ]
    assert (
        facts["keyframe_gap"] == {"frames": 20, "seconds": 0.8}
        and facts["color"]["assumed"]
        and "split" in facts["path"]["decode"]
    )
    assert (
        "bt601 (assumed" in command("probe", path).stdout
        and not json.loads(command("probe", SAMPLE, "--json").stdout)["color"]["assumed"]
    )


@pytest.mark.parametrize(
    ("size", "options", "flags", "threads"),
    [
        ((96, 128), {}, [], 1),
        ((2160, 3840), {}, [], 3),
        ((96, 128), {"x264-params": "intra-refresh=1"}, [], 5),
        ((96, 128), {}, ["--realtime"], 2),
    ],
)
def test_probe_names_the_path_that_a_run_takes(clip, monkeypatch, size, options, flags, threads):
    path = clip(None, [numbered(0, *size)] * 24, options={"g": "8", "preset": "ultrafast", **options})
    used, make = set(), DecoderFactory.make
    monkeypatch.setattr(DecoderFactory, "make", lambda *arguments: used.add(arguments[2]) or make(*arguments))
    play(path, workers=2, realtime=bool(flags))
    said = json.loads(command("probe", path, "--workers", 2, *flags, "--json").stdout)["path"]["decode"]
    assert used == {threads}
    assert said.startswith("split at keyframes" if threads == 1 else "one decoder on the codec's threads")


def test_probe_a_camera(server, camera_clip):
    server.publish("private", camera_clip)
    result = command("probe", server.url("private", "admin:p%40ss%23w0rd@"), "--json")
    facts = json.loads(result.stdout)
    assert (facts["live"], facts["height"], round(facts["fps"]), facts["keyframe_gap"]["frames"]) == (
        True,
        240,
        30,
        15,
    ) and "w0rd" not in result.stdout


def test_doctor_reports_a_clash_of_opencv_wheels(tmp_path):
    (info := tmp_path / "opencv_python-4.10.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: opencv-python\nVersion: 4.10.0\n")
    found = json.loads(command("doctor", "--json", env=os.environ | {"PYTHONPATH": str(tmp_path)}).stdout)
    assert found["cores"] >= 1 and found["versions"]["numpy"] == np.__version__
    assert not found["checks"]["opencv"]["ok"] and "pip uninstall" in found["checks"]["opencv"]["fix"]


@pytest.mark.parametrize("truth", [0, 1, 2, 7, 23, 150])
def test_the_capacity_search_finds_a_number_that_holds_in_the_long_run(truth):
    def run(cameras, seconds):
        return Trial(
            cameras, seconds, 1, 0, cameras / (2 * truth + 1), cameras <= truth * (1.1 if seconds == 1 else 1), ""
        )

    found, trials = search(run, 1, 1024)
    assert truth / 1.12 <= found <= truth and len(trials) < 16


def test_capacity_names_a_slow_model_as_the_limit(camera_clip, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef model(tensor):\n    time.sleep(0.2)\n")
    result = command(
        "capacity",
        camera_clip,
        "--budget",
        "total=100ms",
        "--model",
        "slow:model",
        "--seconds",
        1,
        "--json",
        cwd=tmp_path,
    )
    assert [json.loads(result.stdout)[key] for key in ("cameras", "limit")] == [0, "the model"]
