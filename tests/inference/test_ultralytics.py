"""YOLO with random weights, as an object, a ``.pt`` file and an ONNX export, against Ultralytics on the same tensor."""

import functools
import json

import numpy as np
import pytest

import streampipe
from tests.inference.support import first, mask_iou
from tests.support import SAMPLE, command, needs_module, python
from tools.yolo import exported, random_yolo, threshold_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    needs_module("ultralytics", "onnx", "onnxruntime")
    folder = tmp_path_factory.mktemp("yolo")
    return functools.cache(lambda name: random_yolo(name, SAMPLE, folder / f"{name}.pt"))


def yolo(path):
    import ultralytics

    return ultralytics.YOLO(path)


def check_against_ultralytics(model, reference, **options):
    threshold = threshold_for(model, SAMPLE, 20)
    batch = first(SAMPLE, model=model, threshold=threshold, **options)
    (frame, *_), (ours, *_) = batch.frames, batch.results
    (theirs,) = yolo(reference).predict(batch.tensor[:1].contiguous(), conf=threshold, verbose=False)
    found = theirs.boxes if theirs.obb is None else theirs.obb
    assert ours.labels == [theirs.names[int(number)] for number in found.cls]
    assert len(ours.labels) > 5
    assert ours.scores == pytest.approx(found.conf.numpy(), rel=1e-3)
    assert ours.boxes == pytest.approx(frame.to_source(found.xyxy.numpy()).clip(0, [1920, 1080] * 2), abs=0.5)
    return frame, ours, theirs


@pytest.mark.parametrize("name", ["yolo11n", "yolo26n", "yolov8n-p6"])
def test_a_detector_as_an_object(weights, name):
    frame, _, _ = check_against_ultralytics(yolo(weights(name)), weights(name))
    assert frame.placement.size == (384, 640)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({}, (1, 3, 640, 640)),
        ({"imgsz": (192, 320), "batch": 4}, (4, 3, 192, 320)),
        ({"dynamic": True}, (1, 3, 384, 640)),
        ({"nms": True, "conf": 0.0}, (1, 3, 640, 640)),
    ],
)
def test_a_detector_as_onnx(weights, settings, shape):
    path = exported(weights("yolo11n"), "a.onnx", **settings)
    check_against_ultralytics(path, weights("yolo11n"))
    batches = list(streampipe.Pipeline(SAMPLE, model=path, end=0.16))
    assert batches[0].tensor.shape == shape
    assert sum(len(batch.results) for batch in batches) == 5


def test_an_export_without_its_metadata_is_told_by_its_shapes(weights):
    import onnx

    path = exported(weights("yolo11n-seg"), "a.onnx", imgsz=320)
    options = {"threshold": threshold_for(path, SAMPLE, 9)}
    (described,) = first(SAMPLE, model=path, **options).results
    graph = onnx.load(path)
    del graph.metadata_props[:]
    onnx.save(graph, path)
    (bare,) = first(SAMPLE, model=path, **options).results
    assert bare.labels == described.class_ids
    assert (bare.masks == described.masks).all()
    with pytest.raises(streampipe.ConfigError, match=r"takes only .*320, 320"):
        streampipe.Pipeline(SAMPLE, model=path, size=640)


@pytest.mark.parametrize("is_onnx", [False, True])
@pytest.mark.parametrize("task", ["seg", "pose", "obb"])
def test_masks_keypoints_and_oriented_boxes(weights, task, is_onnx):
    import cv2

    path = weights(f"yolo11n-{task}")
    model = exported(path, "a.onnx", imgsz=(384, 640)) if is_onnx else path
    frame, ours, theirs = check_against_ultralytics(model, path)
    if task == "seg":
        whole = [cv2.resize(mask[12:-12] * 255, (1920, 1080)) > 127 for mask in theirs.masks.data.byte().numpy()]
        assert np.median([mask_iou(*pair) for pair in zip(ours.masks, whole, strict=True)]) > 0.97
    elif task == "pose":
        inside = frame.to_source(theirs.keypoints.data.numpy())
        assert np.median(np.abs(ours.keypoints - inside), axis=(0, 1)) == pytest.approx([0, 0, 0], abs=0.01)
    else:
        corners = frame.to_source(theirs.obb.xyxyxyxy.numpy())
        assert np.sort(ours.keypoints, axis=1) == pytest.approx(np.sort(corners, axis=1), abs=0.5)


@pytest.mark.parametrize("is_onnx", [False, True])
def test_a_classifier_sees_what_it_sees_in_ultralytics(weights, is_onnx):
    path = weights("yolo11n-cls")
    batch = first(SAMPLE, model=exported(path, "a.onnx", imgsz=224) if is_onnx else path, size=224, threshold=0)
    (theirs,) = yolo(path).predict(batch.frames[0].image()[..., ::-1], imgsz=224, verbose=False)
    assert batch.results[0].scores == pytest.approx(theirs.probs.top5conf.numpy(), rel=0.02)
    assert batch.results[0].class_ids[0] in theirs.probs.top5


def test_rt_detrs_relative_boxes(weights):
    batch = first(SAMPLE, model=weights("rtdetr-l"), threshold=0)
    (theirs,) = yolo(weights("rtdetr-l")).predict(batch.tensor.contiguous(), conf=0, verbose=False)
    best = batch.frames[0].to_source(theirs.boxes.xyxy[:5].numpy()).clip(0, [1920, 1080] * 2)
    assert np.abs(best[:, None] - batch.results[0].boxes).max(axis=2).min(axis=1) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("name", ["yolo11n-seg", "yolo11n-pose", "yolo11n-obb", "yolo11n-cls"])
@pytest.mark.parametrize("is_of_picture", [False, True])
def test_save_takes_results_whole(weights, name, is_of_picture):
    """Whether Ultralytics was shown the tensor or the picture."""
    model, kept = yolo(weights(name)), []
    threshold = 0 if "cls" in name else threshold_for(model, SAMPLE, 3)
    with streampipe.Pipeline(
        SAMPLE, model=model, threshold=threshold, output=lambda _, result: kept.append(result)
    ) as pipe:
        batch = next(pipe)
        shown = batch.frames[0].image()[..., ::-1] if is_of_picture else batch.tensor.contiguous()
        pipe.save(batch, model.predict(shown, conf=threshold / 2, verbose=False))
    (ours,), (theirs,) = batch.results, kept
    assert ours.labels[0] in theirs.labels
    if len(ours.boxes):
        nearest = np.abs(theirs.boxes.clip(0, [1920, 1080] * 2) - ours.boxes[0]).max(axis=1).argmin()
        assert theirs.boxes[nearest].clip(0, [1920, 1080] * 2) == pytest.approx(ours.boxes[0], abs=15)
    if "seg" in name:
        assert mask_iou(theirs.masks[nearest], ours.masks[0]) > 0.7
    if "pose" in name:
        assert np.median(np.abs(theirs.keypoints[nearest] - ours.keypoints[0])) < 3


def test_classes_by_name_on_the_command_line(weights, tmp_path):
    path = weights("yolo11n")
    label = first(SAMPLE, model=path, threshold=0).results[0].labels[0]
    out = tmp_path / "a.jsonl"
    flags = "--end", 0.1, "--model", path, "--threshold", 0, "--output", out
    assert command("run", SAMPLE, *flags, "--classes", label).returncode == 0
    assert {each for line in out.read_text().splitlines() for each in json.loads(line)["labels"]} == {label}
    assert "did you mean 'class 1'" in command("run", SAMPLE, *flags, "--classes", "clas 1").stderr


def test_opening_a_file_leaves_the_processs_settings_alone(weights):
    program = """
import os, sys, cv2, numpy, torch, streampipe
def settings():
    return os.getenv("OMP_NUM_THREADS"), cv2.getNumThreads(), torch.get_num_threads(), numpy.get_printoptions()
before = settings()
list(streampipe.Pipeline(sys.argv[1], model=sys.argv[2], end=0.1))
print(settings() == before)
"""
    assert python(program, SAMPLE, weights("yolo11n")).endswith("True\n")
