"""``draw=``, and labels in a crowd."""

import itertools
import threading

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import streampipe
from streampipe.saving.labels import place_labels
from tests.support import error, ffmpeg_rgb, needs_module

BOX = streampipe.Result(boxes=[[20, 40, 100, 80]], labels=["car"], class_ids=[0])


def saved(source, output, **how):
    with streampipe.Pipeline(source, size=None, batch_size=4, output=output) as pipe:
        for batch in pipe:
            pipe.save(batch, [BOX] * len(batch), **how)
    return batch.frames[-1]


def test_draw_is_called_once_for_each_frame_in_order_and_shows_in_every_output(short, tmp_path):
    calls = []

    def draw(image, frame, result):
        calls.append(
            (frame.index, image.shape, result.labels.pop(), threading.current_thread() is threading.main_thread())
        )
        cv2.rectangle(image, (0, 0), (60, 20), (255, 0, 0), cv2.FILLED)

    last = saved(short, [tmp_path / name for name in ("a.png", "a.mp4", "grids")], draw=draw)
    assert calls == [(index, (96, 128, 3), "car", False) for index in range(60)]
    pictures = [Image.open(tmp_path / name) for name in ("a-short-000059.png", "grids/short-000000.jpg")]
    for picture in *pictures, np.reshape(ffmpeg_rgb(tmp_path / "a.mp4", (96, 128)), (96, 128, 3)):
        assert error(np.array(picture)[6:14, 10:50], (255, 0, 0)) < 8
    assert error(last.image()[6:14, 10:50], (255, 0, 0)) > 50


def test_supervisions_annotators_can_take_the_place_of_our_drawing(short, tmp_path):
    needs_module("supervision")
    import supervision

    annotator = supervision.CircleAnnotator(supervision.Color.RED)

    def in_place(image, _frame, result):
        annotator.annotate(image, result.to_supervision())

    def through_pillow(image, _frame, result):
        return annotator.annotate(Image.fromarray(image), result.to_supervision())

    for draw in in_place, through_pillow:
        last = saved(short, tmp_path / f"{draw.__name__}.png", draw=draw, show_results=False)
        expected = np.array(draw(image := last.image(), last, BOX) or image)
        assert np.array_equal(Image.open(tmp_path / f"{draw.__name__}-short-000059.png"), expected)
    assert (expected == (255, 0, 0)).all(axis=2).sum() > 200


@pytest.mark.parametrize(
    ("draw", "words"), [(lambda *_: 1 / 0, "ZeroDivisionError"), (lambda image, *_: image[:9], r"returned uint8 \(9, ")]
)
def test_a_failure_of_draw_is_named(short, tmp_path, draw, words):
    with pytest.raises(streampipe.OutputError, match=f"draw=<lambda> failed.*{words}"):
        saved(short, [tmp_path / "a.mp4", tmp_path / "a.jpg"], draw=draw)


def covered(labels, size):
    counts = np.zeros(size, int)
    for _, mask, left, top in labels:
        counts[top : top + mask.shape[0], left : left + mask.shape[1]] += 1
    assert counts.sum() == sum(label.mask.size for label in labels)  # All are inside.
    return counts


@given(st.integers(0, 1000), st.integers(4, 80), st.sampled_from([(180, 320, 12), (1080, 1920, 32)]))
def test_in_a_crowd_labels_cover_no_label_and_little_of_any_object(seed, count, form):
    (*size, pixels), random = form, np.random.default_rng(seed)
    corners = random.uniform(0, 0.7, (count, 2))
    boxes = (np.hstack([corners, corners + random.uniform(0.02, 0.28, (count, 2))]) * (size[::-1] * 2)).astype(int)
    labels = place_labels(boxes, [("person", " 0.98")] * count, tuple(size), pixels)
    assert covered(labels, size).max() <= 1 and covered(labels, size).mean() < 0.06
    for label in labels:
        own = covered([label], size)
        assert all(own[y1 : y2 + 1, x1 : x2 + 1].mean() <= 0.1 for x1, y1, x2, y2 in np.delete(boxes, label.row, 0))


def test_objects_that_stand_apart_all_keep_their_whole_label():
    boxes = np.array([(x, y, x + 200, y + 200) for x, y in itertools.product((100, 700, 1300), (100, 600))])
    labels = place_labels(boxes, [("car", " 0.98")] * 6, (1080, 1920), 32)
    assert [(label.left, label.top + len(label.mask) - 1, len(label.mask)) for label in labels] == [
        (x, y, round(32 * 1.3)) for x, y, _, _ in boxes.tolist()
    ]
