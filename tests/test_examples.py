"""The examples and the manual's code, run as a user would."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from torchvision import models
from torchvision.ops import box_iou

import streampipe
from streampipe.inference.models import prepare
from streampipe.options.config_file import read_config
from tests.support import ROOT, SAMPLE, command, needs_module

pytestmark = pytest.mark.slow
DETR = "facebook/detr-resnet-50"


def run(*arguments, cwd):
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_cameras(short, tmp_path):
    assert "connected to camera 2" in run(ROOT / "examples/cameras.py", short, short, cwd=tmp_path)


def test_asyncio(short, tmp_path):
    assert run(ROOT / "examples/with_asyncio.py", short, cwd=tmp_path).count("brightness") == 6


def test_see_transforms(tmp_path):
    needs_module("tensorboard")
    run(ROOT / "examples/see_transforms.py", SAMPLE, cwd=tmp_path)
    assert Image.open(tmp_path / "out/steps.jpg").size == (4 * 258 + 2, 5 * 258 + 2) and list(
        tmp_path.glob("out/steps/events*")
    )


def test_detect(tmp_path):
    needs_module("transformers", "timm")
    run(ROOT / "examples/detect.py", SAMPLE, 0.6, cwd=tmp_path)
    assert (
        len((tmp_path / "out/detect.jsonl").read_text().splitlines())
        == len(list(streampipe.Pipeline(tmp_path / "out/detect.mp4")))
        == 2
    )


def test_detrs_boxes_match_those_from_its_own_preprocessing(corpus, tmp_path):
    needs_module("transformers", "timm")
    import transformers

    paths = sorted((corpus / "footage").iterdir())
    assert command("run", *paths, "--end", 0.01, "--model", DETR, "--output", tmp_path / "a.jsonl").returncode == 0
    processor, model = (
        transformers.AutoImageProcessor.from_pretrained(DETR),
        transformers.AutoModelForObjectDetection.from_pretrained(DETR),
    )
    overlaps = []
    for batch, line in zip(
        streampipe.Pipeline(paths, end=0.01), (tmp_path / "a.jsonl").read_text().splitlines(), strict=True
    ):
        with torch.no_grad():
            outputs = model(**processor(Image.fromarray(batch.frames[0].image()), return_tensors="pt"))
        (theirs,) = processor.post_process_object_detection(outputs, threshold=0.9, target_sizes=[batch.frames[0].size])
        overlaps += box_iou(theirs["boxes"], torch.tensor(json.loads(line)["boxes"])).amax(1).tolist()
    assert len(overlaps) > 15 and min(overlaps) > 0.9


@pytest.mark.parametrize("name", ["ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"])
def test_a_torchvision_detector_sees_what_its_own_transform_would_make(name, monkeypatch):
    """With random weights: the trained ones are a large download."""
    network = models.get_model(name, weights=None, weights_backbone=None).eval()
    monkeypatch.setattr(models, "get_model", lambda *_, **__: network)
    model, options = prepare(name, 0.0, {})
    batch = next(iter(streampipe.Pipeline(SAMPLE, **options)))
    whole = torch.from_numpy(batch.frames[0].image()).permute(2, 0, 1) / 255
    ours, theirs = (network.transform([image])[0].tensors for image in (batch.tensor[0], whole))
    assert ours.shape == theirs.shape and (ours - theirs).abs().mean() < 0.02
    assert all(isinstance(label, str) for label in model(batch.tensor)[0]["labels"])


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED_PAGES = sorted((ROOT / "tests/released/manual").glob("*.md"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES + RELEASED_PAGES if "```python" in page.read_text()],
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
