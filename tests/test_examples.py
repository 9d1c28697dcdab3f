"""The examples and the manual's code, run as a user would."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request

import numpy as np
import pytest
from PIL import Image

import streampipe
from streampipe.options.config_file import read_config
from tests.inference.support import picture_with
from tests.support import ROOT, SAMPLE, needs_module
from tools.cameras import free_port
from tools.clips import number_in, write_clip
from tools.yolo import exported, random_yolo

pytestmark = pytest.mark.slow


def run(*arguments, cwd):
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_cameras(short, tmp_path):
    assert "connected to camera 2" in run(ROOT / "examples/cameras.py", short, short, cwd=tmp_path)


def test_asyncio(short, tmp_path):
    assert run(ROOT / "examples/with_asyncio.py", short, cwd=tmp_path).count("brightness") == 6


def test_carried_boxes(tmp_path):
    run(ROOT / "examples/carried_boxes.py", cwd=tmp_path)
    assert Image.open(tmp_path / "carried.png").size == Image.open(ROOT / "docs/carried.png").size


def test_see_transforms(tmp_path):
    needs_module("tensorboard")
    run(ROOT / "examples/see_transforms.py", SAMPLE, cwd=tmp_path)
    assert Image.open(tmp_path / "out/steps.jpg").size == (4 * 258 + 2, 5 * 258 + 2) and list(
        tmp_path.glob("out/steps/events*")
    )


@pytest.mark.parametrize("kind", ["pt", "onnx"])
def test_detect_with_yolo(short, tmp_path, kind):
    needs_module("ultralytics", "onnx", "onnxruntime")
    model = random_yolo("yolo11n", SAMPLE, tmp_path / "best.pt")
    model = exported(model, "export.onnx") if kind == "onnx" else model
    run(ROOT / "examples/detect.py", short, model, "--threshold", 0, "--fps", 2, cwd=tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "out/detect.jsonl").read_text().splitlines()]
    assert len(lines) == len(list(streampipe.Pipeline(tmp_path / "out/detect.mp4"))) == 4
    assert all(line["boxes"] for line in lines)


def test_two_stages(corpus, tmp_path):
    needs_module("transformers", "timm")
    run(ROOT / "examples/two_stages.py", corpus / "images/truck_1800x1200.jpg", cwd=tmp_path)
    line = json.loads((tmp_path / "out/vehicles.jsonl").read_text())
    assert line["extra"]["kind"][line["labels"].index("truck")] in ("pickup", "jeep")


def test_count_people(tmp_path):
    """Two white figures cross to the right and one to the left. A fourth stops short."""
    needs_module("supervision", "trackers")
    starts = (100, 4), (60, 4), (220, -4), (10, 1)
    walks = [
        [(x + step * i, 5 + 45 * row, x + step * i + 24, 40 + 45 * row) for row, (x, step) in enumerate(starts)]
        for i in range(40)
    ]
    write_clip(tmp_path / "door.mp4", [picture_with((192, 320), boxes) for boxes in walks])
    (tmp_path / "white.py").write_text(
        f"import sys\nsys.path.append({str(ROOT)!r})\nfrom tests.inference.support import find_white\n"
        "def find(tensor):\n"
        "    return [each | {'labels': ['person'] * len(each['boxes'])} for each in find_white(tensor)]\n"
    )
    assert (
        run(ROOT / "examples/count_people.py", "door.mp4", "white:find", cwd=tmp_path)
        == "door.mp4: 2 to the right, 1 to the left\n"
    )
    last = json.loads((tmp_path / "out/people.jsonl").read_text().splitlines()[-1])
    assert sorted(box[0] for box in last["boxes"]) == pytest.approx(sorted(box[0] for box in walks[-1]), abs=1.5)
    assert len(set(last["track_ids"])) == 4


def stripes(*, upright, phase):
    waves = 128 + 100 * np.sin((np.arange(96) + phase) / 3)
    return np.broadcast_to((waves[None] if upright else waves[:, None])[..., None], (96, 96, 3)).astype(np.uint8, "C")


def test_train_classifier_on_two_ranks(tmp_path, monkeypatch):
    needs_module("lightning")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for number in range(127):  # With unequal shares, one rank would have a batch more and wait for ever.
        (folder := tmp_path / "photos" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(stripes(upright=number % 2, phase=number)).save(folder / f"{number}.jpg")
    assert float(run(ROOT / "examples/train_classifier.py", "photos", 6, 2, cwd=tmp_path).split()[-1]) > 0.8


def test_train_on_clips(tmp_path):
    """No single frame shows which way the stripes move."""
    for number in range(8):
        name, step = [("left", 1), ("right", -1)][number % 2]
        (tmp_path / name).mkdir(exist_ok=True)
        write_clip(
            tmp_path / name / f"{number}.mp4", [stripes(upright=True, phase=number + step * i) for i in range(40)]
        )
    assert float(run(ROOT / "examples/train_on_clips.py", ".", 12, cwd=tmp_path).split()[-1]) > 0.8


def test_sample_for_vlm(camera_clip, tmp_path):
    run(ROOT / "examples/sample_for_vlm.py", camera_clip, 4, cwd=tmp_path)
    content = json.loads((tmp_path / "out/messages.json").read_text())[0]["content"]
    shown = [number_in(np.array(Image.open(tmp_path / part["path"]))) for part in content[1::2]]
    assert shown == [0, 105, 195, 285] and [part["text"] for part in content[:-1:2]] == [
        f"At {i / 30:.1f} s:" for i in shown
    ]


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests/released/manual").glob("*.md"))


def test_the_readmes_job_on_two_cameras(server, camera_clip, tmp_path):
    needs_module("ultralytics", "onnx", "onnxruntime", "starlette")
    exported(random_yolo("yolo11n", SAMPLE, tmp_path / "best.pt"), "yolo11n.onnx")
    (code,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    for name in "door", "yard":
        server.publish(name, camera_clip)
        code = code.replace(f"rtsp://{name}.example/stream", server.url(name, "admin:p@ss#w0rd@"))
    assert ".example" not in code
    program = [sys.executable, "-u", "-c", code.replace("8000", str(port := free_port()))]
    with subprocess.Popen(program, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as job:
        try:
            unseen = {"door", "yard"}
            while unseen:
                unseen.discard(next(job.stdout).partition(" ")[0])
            with urllib.request.urlopen(f"http://localhost:{port}/health") as answer:
                assert json.load(answer)["connected"] == {"door": True, "yard": True}
        finally:
            job.kill()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES[1:] + RELEASED_PAGES if "```python" in page.read_text()],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_the_manuals_python_runs(page, tmp_path):
    """A page's blocks make one program. ``model`` stands for the reader's own."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "streampipe.ray" in code:
        needs_module("ray", "pyarrow")
    shutil.copytree(SAMPLE.parent, tmp_path / "sample_videos")
    stand_in = "import os\nos.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER='0', RAY_USAGE_STATS_ENABLED='0')\n"
    stand_in += "def model(tensor): return [{'boxes': [[10, 20, 90, 99]], 'labels': ['thing']}] * len(tensor)\n"
    (tmp_path / "page.py").write_text(stand_in + code + "\nprint('the end')")
    assert run("page.py", cwd=tmp_path).endswith("the end\n")


def test_the_manuals_config_files_and_links_are_good(tmp_path, monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "x")
    configs = [text for page in PAGES for text in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    for text in configs:
        (tmp_path / "a.toml").write_text(text)
        assert read_config(tmp_path / "a.toml")[0]
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert configs and links and not [link for link in links if not link.exists()]
