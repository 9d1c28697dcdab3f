"""Against each model's own processor and post-processing."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import streampipe
from streampipe.inference.models.processor import processor_options
from tests.inference.support import first, mask_iou, overlaps
from tests.support import SAMPLE, command, error, needs_module

pytestmark = pytest.mark.slow
DETR = "facebook/detr-resnet-50"


@pytest.fixture(scope="module")
def transformers():
    needs_module("transformers", "timm")
    import transformers

    return transformers


@pytest.fixture(scope="module")
def detr(transformers):
    return transformers.AutoImageProcessor.from_pretrained(
        DETR
    ), transformers.AutoModelForObjectDetection.from_pretrained(DETR).eval()


def own_boxes(processor, model, frame):
    with torch.no_grad():
        outputs = model(**processor(Image.fromarray(frame.image()), return_tensors="pt"))
    return processor.post_process_object_detection(outputs, threshold=0.9, target_sizes=[frame.size])[0][
        "boxes"
    ].numpy()


@pytest.mark.parametrize("picture", [(270, 480), (401, 233), (300, 300), (90, 700)])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Detr", {}),
        ("Detr", {"size": {"max_height": 200, "max_width": 320}}),
        ("Detr", {"size": {"max_height": 256, "max_width": 256}, "pad_size": {"height": 256, "width": 288}}),
        ("Detr", {"size": {"height": 100, "width": 180}, "do_rescale": False, "resample": 3}),
        ("Detr", {"do_resize": False, "do_normalize": False, "rescale_factor": 1 / 127.5}),
        ("Detr", {"size": {"shortest_edge": 111, "longest_edge": 190}, "resample": 0}),
        ("RTDetr", {}),
        ("ViT", {}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Bit", {}),
        ("Segformer", {}),
        ("Mask2Former", {}),
        ("MobileViT", {}),
    ],
)
def test_the_tensor_is_the_processors_own(transformers, kind, settings, picture):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    image = Image.fromarray(first(SAMPLE).frames[0].image()).resize(picture[::-1])
    theirs = processor(image, return_tensors="pt")["pixel_values"][0]
    ours = streampipe.Preprocess(**processor_options(json.loads(processor.to_json_string())))(image)
    assert ours.shape == theirs.shape
    assert error(ours, theirs) < np.ptp(theirs.numpy()) / 255


def test_detrs_boxes_match_those_of_its_own_pipeline(detr, corpus, tmp_path):
    paths = sorted((corpus / "footage").iterdir())
    assert command("run", *paths, "--end", 0.01, "--model", DETR, "--output", tmp_path / "a.jsonl").returncode == 0
    found = []
    for batch, line in zip(
        streampipe.Pipeline(paths, end=0.01), (tmp_path / "a.jsonl").read_text().splitlines(), strict=True
    ):
        found += list(overlaps(own_boxes(*detr, batch.frames[0]), json.loads(line)["boxes"]))
    assert len(found) > 15
    assert min(found) > 0.9


def test_another_size_keeps_the_aspect_ratio(detr):
    assert first(SAMPLE, model=detr[1], size=400, end=0.01).tensor.shape == (1, 3, 375, 666)


def test_padding_is_masked_and_boxes_allow_for_it(transformers, detr, corpus):
    sizes = {"size": {"max_height": 512, "max_width": 512}, "pad_size": {"height": 512, "width": 512}}
    processor = transformers.AutoImageProcessor.from_pretrained(DETR, **sizes)
    model = transformers.pipeline("object-detection", detr[1], image_processor=processor)
    batch = first(corpus / "images/cars_2250x1500.jpg", model=model)
    assert batch.tensor.shape == (1, 3, 512, 512)
    assert overlaps(own_boxes(processor, detr[1], batch.frames[0]), batch.results[0].boxes).min() > 0.9


def test_detr_as_onnx_with_and_without_its_settings(detr, corpus, tmp_path):
    needs_module("onnx", "onnxruntime")
    processor, model = detr

    class Bare(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, pixels):
            return self.model(pixels)[:2]

    axes = {"pixels": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(
        Bare().eval(),
        torch.zeros(1, 3, 320, 480),
        path := tmp_path / "detr.onnx",
        input_names=["pixels"],
        dynamic_axes=axes,
        dynamo=False,
    )
    batch = first(corpus / "images/cars_2250x1500.jpg", model=path)
    assert overlaps(own_boxes(*detr, batch.frames[0]), batch.results[0].boxes).min() > 0.9
    processor.save_pretrained(tmp_path), model.config.save_pretrained(tmp_path)
    (named,) = first(corpus / "images/cars_2250x1500.jpg", model=path, classes="car").results
    assert set(named.labels) == {"car"}
    assert named.boxes == pytest.approx(batch.results[0][np.array(batch.results[0].labels) == 3].boxes, abs=0.5)


def test_a_classifier(transformers, corpus):
    batch = first(path := corpus / "images/truck_1800x1200.jpg", model="microsoft/resnet-50", threshold=0)
    theirs = transformers.pipeline("image-classification", "microsoft/resnet-50")(str(path))
    assert batch.results[0].labels[0] == theirs[0]["label"]
    assert batch.results[0].scores[0] == pytest.approx(theirs[0]["score"], abs=0.03)


def test_a_processor_with_steps_of_its_own_runs_itself(transformers, tmp_path):
    config = transformers.ViTConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=1, image_size=64)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path)
    processor = transformers.EfficientNetImageProcessor(size={"height": 64, "width": 64}, include_top=True)
    processor.save_pretrained(tmp_path)
    batch = first(SAMPLE, model=tmp_path, end=0.01)
    assert (
        error(batch.tensor, processor(Image.fromarray(batch.frames[0].image()), return_tensors="pt")["pixel_values"])
        < 1e-5
    )


def test_a_semantic_segmenter(transformers, tmp_path):
    torch.manual_seed(0)
    model = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=4)).eval()
    processor = transformers.SegformerImageProcessor(size={"height": 256, "width": 256})
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    batch = first(SAMPLE, model=tmp_path, threshold=0, end=0.01)
    with torch.no_grad():
        (theirs,) = processor.post_process_semantic_segmentation(model(batch.tensor), [(1080, 1920)])
    (ours,) = batch.results
    assert len(ours.masks) > 1
    assert (
        sum((mask & (theirs.numpy() == number)).mean() for mask, number in zip(ours.masks, ours.class_ids, strict=True))
        > 0.9
    )


def test_an_instance_segmenter(transformers, tmp_path):
    torch.manual_seed(0)
    backbone = transformers.SwinConfig(embed_dim=16, depths=[1] * 4, num_heads=[1] * 4, out_indices=[1, 2, 3, 4])
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone, num_queries=6, encoder_layers=1, decoder_layers=2, num_labels=1
    )
    model = transformers.Mask2FormerForUniversalSegmentation(config).eval()
    processor = transformers.Mask2FormerImageProcessor(size={"height": 384, "width": 384})
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    batch = first(
        first(SAMPLE, size=384, fit="crop", dtype="uint8", layout="hwc").tensor[0].numpy(),
        model=tmp_path,
        threshold=0.01,
    )
    with torch.no_grad():
        (theirs,) = processor.post_process_instance_segmentation(model(batch.tensor), 0.01, return_binary_maps=True)
    (ours,) = batch.results
    assert ours.scores == pytest.approx(
        sorted((each["score"] for each in theirs["segments_info"]), reverse=True), abs=0.02
    )
    assert min(max(mask_iou(mask, other.numpy() > 0) for other in theirs["segmentation"]) for mask in ours.masks) > 0.98
