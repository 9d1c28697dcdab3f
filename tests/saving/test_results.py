"""Masks, keypoints, classes and extras: kept by ``Result``, drawn, and written."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import streampipe
from streampipe import ConfigError, Result
from streampipe.saving.drawing import color_of
from tests.support import error, ffmpeg_rgb, needs_module

SIZE = 360, 640


def saved(found, tmp_path, **options):
    """The line, the still and the video's frame, of a black picture in a 320 x 320 tensor."""
    outputs = [tmp_path / name for name in ("a.jsonl", "a.png", "a.mp4")]
    with streampipe.Pipeline(iter([np.zeros((*SIZE, 3), np.uint8)]), size=320, output=outputs, **options) as pipe:
        for batch in pipe:
            pipe.save(batch, found)
    still = np.array(Image.open(next(tmp_path.glob("*.png"))))
    return json.loads(outputs[0].read_text()), still, ffmpeg_rgb(outputs[2], SIZE)[0]


def decoded(run_lengths):
    needs_module("pycocotools")
    from pycocotools import mask

    return mask.decode(run_lengths).astype(bool)


def block(size, x1, y1, x2, y2):
    mask = np.zeros(size, bool)
    mask[y1:y2, x1:x2] = True
    return mask


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=70)))
def test_run_lengths_are_cocos_own(mask):
    needs_module("pycocotools")
    from pycocotools.mask import encode

    result = Result(masks=mask[None])
    assert result.mask_patches.run_lengths()[0]["counts"] == encode(np.asfortranarray(mask))["counts"].decode()
    assert (result.masks[0] == mask).all()


def test_a_dict_in_tensor_pixels_is_written_whole_in_picture_pixels(tmp_path):
    found = {
        "boxes": torch.tensor([[50.0, 100, 150, 200]]),
        "masks": torch.from_numpy(block((320, 320), 50, 100, 150, 200))[None, None] * 0.9,
        "keypoints": torch.tensor([[[200, 100, 0.9], [250, 100, 0.1]]]),
        "speed": torch.tensor([np.nan]),
        "extra": {"zone": "door"},
    }
    line, *pictures = saved([found], tmp_path)
    assert line["keypoints"] == [[[400, 60, 0.9], [500, 60, 0.1]]]
    assert line["extra"] == {"speed": [None], "zone": "door"}
    assert (decoded(line["masks"][0]) != block(SIZE, 100, 60, 300, 260)).sum() <= 4
    for picture in pictures:
        assert error(picture[160, 200], 0.45 * np.array(color_of("0"))) < 6
        assert error(picture[60, 400], color_of("0")) < 40
        assert picture[55:65, 495:505].max() < 20  # an unsure keypoint
        assert picture[280:, :].max() < 20


def test_classes_of_the_whole_picture_are_written_and_drawn(tmp_path):
    line, *pictures = saved(Result(labels=["cat", "dog"], scores=[0.7, 0.2]), tmp_path)
    assert (line["boxes"], line["labels"], line["scores"]) == ([], ["cat", "dog"], [0.7, 0.2])
    for picture in pictures:
        assert picture[:12, :30].mean() > 50 < picture[18:28, :30].mean()
        assert picture[60:].max() < 20


def test_save_takes_the_batchs_own_results_unless_it_is_given_others(tmp_path):
    model = {"model": lambda tensor: [{"boxes": [[0, 70, 320, 250]]}]}
    assert saved(None, tmp_path / "own", **model)[0]["boxes"] == [[0, 0, 640, 360]]
    assert saved([[]], tmp_path / "other", **model)[0]["boxes"] == []


def test_supervisions_detections_are_taken_whole(tmp_path):
    needs_module("supervision")
    import supervision

    detections = supervision.Detections(
        np.array([[50.0, 100, 150, 200]]),
        block((320, 320), 50, 100, 150, 200)[None],
        np.array([0.5]),
        np.array([3]),
        np.array([8]),
        {"class_name": np.array(["car"]), "km_h": np.array([41.5])},
    )
    line = saved(detections, tmp_path)[0]
    assert decoded(line.pop("masks")[0]).sum() == pytest.approx(200 * 200, abs=4)
    assert (
        line.items()
        >= {
            "boxes": [[100, 60, 300, 260]],
            "labels": ["car"],
            "class_ids": [3],
            "track_ids": [8],
            "extra": {"km_h": [41.5]},
        }.items()
    )


def test_a_result_goes_through_supervision_and_stays_in_picture_pixels(tmp_path):
    needs_module("supervision")
    masks = [block(SIZE, 1, 2, 30, 40), block(SIZE, 100, 60, 300, 260)]
    detections = Result(masks=masks, labels=["a", "b"], scores=[0.1, 0.9], extra={"n": [1, 2]}).to_supervision()
    line = saved(detections[detections.confidence > 0.5], tmp_path)[0]
    assert (line["boxes"], line["labels"], line["extra"]) == ([[100, 60, 300, 260]], ["b"], {"n": [2]})
    assert (decoded(line["masks"][0]) == masks[1]).all()
    assert len(Result().to_supervision()) == len(Result(labels=["cat"]).to_supervision()) == 0


def test_a_part_of_a_result_has_the_same_part_of_everything():
    result = Result(
        keypoints=[[[1, 2], [3, 4]], [[5, 6], [7, 9]]],
        scores=[0.2, 0.9],
        track_ids=[4, 5],
        extra={"n": [1, 2], "by": "me"},
    )
    part = result[result.scores > 0.5]
    assert (part.boxes.tolist(), part.track_ids, part.extra) == ([[5, 6, 7, 9]], [5], {"n": [2], "by": "me"})
    assert part.carried is False


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"boxes": [[0, 0, 1, 1]], "masks": np.zeros((2, 4, 4))}, "1 boxes but 2 masks"),
        ({"boxes": [], "labels": ["a"]}, "0 boxes but 1 labels"),
        ({"labels": ["a"], "scores": [1, 2]}, "1 labels but 2 scores"),
        ({"masks": np.zeros((4, 4))}, "N x height x width"),
        ({"keypoints": np.zeros((1, 4))}, "N x K x 2"),
    ],
)
def test_columns_that_do_not_fit_are_named(columns, message):
    with pytest.raises(ConfigError, match=message):
        Result(**columns)
