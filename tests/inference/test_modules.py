"""torchvision's networks with random weights, timm's with real ones, and modules and ONNX files of one's own."""

import zipfile

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import models

import streampipe
from tests.inference.support import first, mask_iou
from tests.support import SAMPLE, error, needs_module


def network(name, **settings):
    torch.manual_seed(0)
    return models.get_model(name, weights=None, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("is_by_name", [False, True])
@pytest.mark.parametrize("name", ["ssdlite320_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"])
def test_a_torchvision_detector_sees_what_its_own_transform_would_make(name, is_by_name, monkeypatch):
    detector = network(name, weights_backbone=None, box_score_thresh=0)
    monkeypatch.setattr(models, "get_model", lambda *_, **__: detector)
    batch = first(SAMPLE, model=name if is_by_name else detector, threshold=0, end=0.01)
    whole = torch.from_numpy(batch.frames[0].image()).permute(2, 0, 1) / 255
    ours, theirs = (detector.transform([image])[0].tensors for image in (batch.tensor[0], whole))
    assert ours.shape == theirs.shape
    assert error(ours, theirs) < 0.02
    categories = models.get_model_weights(name).DEFAULT.meta["categories"]
    assert batch.results[0].labels == [categories[number] for number in detector([batch.tensor[0]])[0]["labels"]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maskrcnn_resnet50_fpn", "keypointrcnn_resnet50_fpn"])
def test_torchvisions_masks_and_keypoints(name):
    detector = network(
        name,
        weights_backbone=None,
        min_size=96,
        box_score_thresh=0,
        box_detections_per_img=3,
        rpn_post_nms_top_n_test=20,
    )
    batch = first(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8), model=detector, threshold=0)
    (ours,), (theirs,) = batch.results, detector([batch.tensor[0]])
    if "masks" in theirs:
        assert (ours.masks == (theirs["masks"][:, 0] >= 0.5).numpy()).mean() > 0.999
    else:
        assert ours.keypoints == pytest.approx(theirs["keypoints"].detach().numpy(), abs=0.01)


def test_a_torchvision_classifier():
    classifier, weights = network("resnet18"), models.ResNet18_Weights.DEFAULT
    batch = first(SAMPLE, model=classifier, threshold=0, end=0.01)
    tensor = weights.transforms()(Image.fromarray(batch.frames[0].image()))[None]
    assert error(batch.tensor, tensor) < 0.03
    assert batch.results[0].labels[0] == weights.meta["categories"][classifier(tensor).argmax()]
    assert first(SAMPLE, model=network("resnet18", num_classes=3), threshold=0, end=0.01).results[0].labels[0] in (
        0,
        1,
        2,
    )


def test_a_torchvision_segmenter():
    segmenter = network("lraspp_mobilenet_v3_large", weights_backbone=None)
    batch = first(
        np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8), model=segmenter, size=64, threshold=0
    )
    (ours,), theirs = batch.results, segmenter(batch.tensor)["out"][0].argmax(0).numpy()
    assert set(ours.class_ids) == set(np.unique(theirs)) - {0}
    assert min(mask_iou(mask, theirs == number) for mask, number in zip(ours.masks, ours.class_ids, strict=True)) > 0.95


@pytest.mark.slow
def test_a_timm_classifier_by_name_and_as_an_object(corpus):
    needs_module("timm")
    import timm

    classifier, path = (
        timm.create_model("resnet18.a1_in1k", pretrained=True).eval(),
        corpus / "images/truck_1800x1200.jpg",
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(classifier))
    score, number = classifier(transform(Image.open(path))[None])[0].softmax(0).max(0)
    for model in classifier, "timm/resnet18.a1_in1k":
        (ours,) = first(path, model=model, threshold=0).results
        assert ours.labels[0] == timm.data.ImageNetInfo().index_to_description(int(number))
        assert ours.scores[0] == pytest.approx(score.item(), abs=0.03)


class Brightest(torch.nn.Module):
    """Class 0, 1 or 2 for a red, green or blue picture."""

    def __init__(self, axes=(2, 3)):
        super().__init__()
        self.axes, self.dropout = axes, torch.nn.Dropout(1)

    def forward(self, pictures):
        return self.dropout(pictures.float().mean(self.axes) * 20 - 1)


def colors(*channels):
    return iter([np.full((40, 50, 3), np.eye(3)[channel] * 255, np.uint8) for channel in channels])


def labels_from(source, **options):
    return [result.labels for batch in streampipe.Pipeline(source, **options) for result in batch.results]


def test_a_module_of_ones_own_runs_in_evaluation_mode():
    assert labels_from(colors(2, 0), model=Brightest(), size=16) == [[2], [0]]


def test_a_torchscript_file_is_refused_with_the_way_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/constants.pkl", b"")
    with pytest.raises(streampipe.ConfigError, match=r"is TorchScript.*ONNX"):
        labels_from(colors(2), model=tmp_path / "a.pt")


@pytest.mark.parametrize(
    ("example", "axes"),
    [
        (torch.zeros(2, 3, 24, 32), (2, 3)),
        (torch.zeros(3, 24, 32, 3, dtype=torch.uint8), (1, 2)),
        (torch.zeros(1, 3, 8, 8).half(), (2, 3)),
    ],
)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_an_onnx_files_size_type_layout_and_fixed_batch_are_read(tmp_path, example, axes, batch_size):
    needs_module("onnx", "onnxruntime")
    torch.onnx.export(Brightest(axes).eval(), example, path := tmp_path / "Mine.ONNX", dynamo=False)
    assert labels_from(colors(0, 1, 2, 2, 1), model=path, batch_size=batch_size) == [[0], [1], [2], [2], [1]]


def test_a_file_that_is_no_onnx_is_named(tmp_path):
    needs_module("onnxruntime")
    (tmp_path / "a.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(streampipe.ConfigError, match=r"a\.onnx.*could not be loaded"):
        streampipe.Pipeline(SAMPLE, model=tmp_path / "a.onnx")


def test_yolov5s_rows_are_scored_by_objectness_and_suppressed():
    table = torch.zeros(1, 3 * (8 * 8 + 4 * 4 + 2 * 2), 7)
    table[0, :3] = torch.tensor(
        [[20, 20, 10, 10, 0.9, 0.1, 1], [20, 21, 10, 10, 0.8, 0.1, 1], [50, 50, 8, 8, 0.4, 1, 0]]
    )
    (result,) = first(np.zeros((64, 64, 3), np.uint8), model=lambda _: table, size=64).results
    assert (result.boxes.tolist(), result.labels) == ([[15, 15, 25, 25]], [1])
