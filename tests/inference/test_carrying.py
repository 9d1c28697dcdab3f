"""``detect_every=N``, on white boxes that glide over a dark texture."""

import json
import pickle

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import v2

import streampipe
from streampipe.preprocess.buffers import CpuPreprocessor
from tests.inference.support import find_white, mask_iou
from tests.support import adds_up, command, numbers
from tools.clips import write_clip
from tools.replay import Replay

SIZE = 180, 320


def scene(boxes, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 140, (9, 16, 1), np.uint8)
    picture = cv2.resize(coarse.repeat(3, 2), SIZE[::-1])
    for x1, y1, x2, y2 in boxes:
        picture[y1:y2, x1:x2] = 255
    return picture


def glide(count, step=(3, 1), start=(20, 30)):
    corners = [(start[0] + step[0] * i, start[1] + step[1] * i) for i in range(count)]
    return [[(x, y, x + 40, y + 50)] for x, y in corners]


def run(pictures, model=find_white, **options):
    with streampipe.Pipeline(pictures, size=None, model=model, **options) as pipe:
        results = [result for batch in pipe for result in batch.results]
    return results, pipe.report().to_dict()


def seen(results):
    return [i for i, result in enumerate(results) if not result.carried]


@settings(max_examples=25)
@given(
    st.integers(2, 12), st.integers(1, 7), st.integers(1, 3), st.integers(1, 30), st.integers(-2, 5), st.integers(-1, 2)
)
def test_every_frame_gets_the_true_box_from_every_nth(every, batch_size, workers, count, across, down):
    boxes = glide(count, (across, down), (90, 50))
    results, report = run(map(scene, boxes), detect_every=every, batch_size=batch_size, model_workers=workers)
    assert seen(results) == list(range(0, count, every))
    assert np.array([result.boxes for result in results]) == pytest.approx(np.array(boxes), abs=2.5)
    (source,) = adds_up(report).values()
    assert (source["model"]["calls"], source["model"]["carried"]) == (len(seen(results)), count - len(seen(results)))


def test_masks_keypoints_and_labels_go_with_their_box():
    def model(tensor):
        return [
            each | {"keypoints": each["boxes"][:, None, :2] + 5, "extra": {"n": [7]}} for each in find_white(tensor)
        ]

    boxes = glide(11)
    result = run(map(scene, boxes), model, detect_every=10)[0][6]
    assert (result.carried, result.labels, result.extra) == (True, ["white"], {"n": [7]})
    assert result.keypoints[0, 0] == pytest.approx(np.add(boxes[6][0][:2], 5), abs=1)
    assert mask_iou(result.masks[0], scene(boxes[6])[..., 0] == 255) > 0.93


def test_a_file_looks_back_from_the_next_call_for_what_is_new():
    calls = []

    def misses_at_first(tensor):
        calls.append(None)
        return find_white(tensor) if len(calls) > 1 else [{"boxes": []}]

    boxes = glide(6)
    results, _ = run(map(scene, boxes), misses_at_first, detect_every=5)
    assert results[3].boxes == pytest.approx(np.array(boxes[3]), abs=1.5)


def test_a_cut_calls_the_model_at_once_and_nothing_is_carried_across_it():
    boxes = glide(12) + glide(48, (-1, 0), (250, 100))
    results, _ = run((scene(each, seed=int(i >= 12)) for i, each in enumerate(boxes)), detect_every=5)
    assert 12 in seen(results)
    assert len(seen(results)) == 12
    assert np.array([result.boxes for result in results]) == pytest.approx(np.array(boxes), abs=2.5)


@pytest.mark.parametrize("realtime", [False, True])
def test_a_box_whose_flow_is_lost_calls_the_model_early(tmp_path, realtime):
    boxes = glide(3) + glide(37, (1, 0), (220, 110))
    clip = write_clip(tmp_path / "a.mp4", list(map(scene, boxes)), options={"crf": "8"})
    results, _ = run(clip, detect_every=20, realtime=realtime)
    assert seen(results)[1] < 20
    assert len(seen(results)) <= 3
    assert results[19].boxes == pytest.approx(np.array(boxes[19]), abs=2.5)
    assert not any(len(result.boxes) and result.boxes[0, 0] < 100 for result in results[3:])


def test_a_tensor_is_made_only_for_the_model_or_for_a_caller_who_reads_it(short, monkeypatch):
    made, new_buffer = [], CpuPreprocessor.new_buffer
    monkeypatch.setattr(CpuPreprocessor, "new_buffer", lambda *given: made.append(given[2]) or new_buffer(*given))
    batches = list(streampipe.Pipeline(short, size=32, batch_size=4, model=lambda _: None, detect_every=10))
    assert sum(made) == sum(not result.carried for batch in batches for result in batch.results) < 30
    assert numbers(frame for batch in batches for frame in batch.frames) == list(range(60))
    for batch, plain in zip(batches, streampipe.Pipeline(short, size=32, batch_size=4), strict=True):
        assert torch.equal(pickle.loads(pickle.dumps(batch)).tensor, plain.tensor)


def test_a_transform_that_does_not_fold_and_the_cache_give_the_same_boxes(tmp_path):
    boxes = glide(11)
    clip = write_clip(tmp_path / "a.mp4", list(map(scene, boxes)), options={"crf": "8"})
    chain = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.RandomInvert(0)])
    for options in {"transform": chain}, {"cache": tmp_path / "cache"}, {"cache": tmp_path / "cache"}:
        results, _ = run(clip, detect_every=5, **options)
        assert np.array([result.boxes for result in results]) == pytest.approx(np.array(boxes), abs=1.5)


def test_looking_ahead_takes_bounded_memory():
    pictures = (np.zeros((2160, 3840, 3), np.uint8) for _ in range(400))
    with streampipe.Pipeline(pictures, size=32, model=lambda _: None, detect_every=300) as pipe:
        next(pipe), next(pipe)
        assert pipe.source_states[0].read < 40


def test_each_file_begins_with_a_call_and_a_classifiers_answer_is_repeated():
    sources = {name: map(scene, glide(7)) for name in "ab"}
    results, _ = run(sources, lambda tensor: [{"labels": ["day"], "scores": [0.9]}] * len(tensor), detect_every=5)
    assert seen(results) == [0, 5, 7, 12]
    assert [result.labels for result in results] == [["day"]] * 14


def test_the_command_writes_which_results_are_carried(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", list(map(scene, glide(6))))
    (tmp_path / "none.py").write_text("def find(tensor): pass")
    flags = "--model", "none:find", "--detect-every", 3, "--output", "a.jsonl", "--report", "a.html"
    assert "the model on" in command("run", clip, *flags, cwd=tmp_path).stdout
    assert [json.loads(line).get("carried", 0) for line in (tmp_path / "a.jsonl").read_text().splitlines()] == [
        0,
        1,
        1,
    ] * 2
    assert "What the model saw" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"detect_every": 5}, "needs a model"),
        ({"detect_every": 0, "model": print}, "auto or a whole number"),
        ({"detect_every": "auto", "model": print}, "set realtime"),
        ({"motion": "high"}, "sensitivity"),
    ],
)
def test_wrong_options_are_named(short, options, message):
    with pytest.raises(streampipe.ConfigError, match=message):
        streampipe.Pipeline(short, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pedestrians", "highway"])
def test_real_boxes_are_matched_from_a_fifth_of_the_calls(corpus, name):
    replay = Replay(corpus, name)
    results, _ = replay.run(detect_every=5)
    matched, precision = replay.score(results)
    assert replay.calls <= 0.22 * len(results)
    assert matched >= 0.92
    assert precision >= 0.78
