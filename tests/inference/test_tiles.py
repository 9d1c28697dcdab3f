import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampipe
from streampipe.inference.tiles import tiles_of
from tests.inference.support import find_white, first, picture_with


@given(st.integers(1, 4000), st.integers(1, 2200), st.integers(100, 1000))
def test_tiles_cover_the_picture_and_overlap(width, height, side):
    tiles = np.array(tiles_of((5, 7, 5 + width, 7 + height), side))
    assert [*tiles[:, :2].min(axis=0), *tiles[:, 2:].max(axis=0)] == [5, 7, 5 + width, 7 + height]
    assert (tiles[:, 2:] - tiles[:, :2] == (min(side, width), min(side, height))).all()
    assert all((np.diff(np.unique(tiles[:, axis])) <= 0.85 * side + 1).all() for axis in (0, 1))


@st.composite
def boxes_apart(draw):
    boxes = []
    for x, y, width, height in draw(
        st.lists(st.tuples(st.integers(0, 495), st.integers(0, 295), *[st.integers(3, 260)] * 2), max_size=12)
    ):
        box = x, y, min(x + width, 500), min(y + height, 300)
        if all(box[0] > b[2] or b[0] > box[2] or box[1] > b[3] or b[1] > box[3] for b in boxes):
            boxes.append(box)
    return boxes


@settings(max_examples=80)
@given(boxes_apart())
def test_each_object_is_found_once_and_whole_wherever_the_seams_cut_it(boxes):
    picture = picture_with((300, 500), boxes)
    (result,) = first(picture, model=find_white, tiles=128).results
    assert sorted(map(tuple, result.boxes.tolist())) == sorted(boxes)
    assert (result.masks.sum(axis=0) == (picture[..., 0] > 0)).all()


def test_tiles_are_batched_at_their_own_size_and_stay_inside_a_roi():
    shapes, picture = [], picture_with((300, 500), [(10, 10, 20, 20), (300, 100, 304, 104)])
    source = streampipe.Source(iter([picture]), roi=(200, 50, 500, 300))
    (result,) = first(source, tiles=128, model=lambda tensor: shapes.append(tensor.shape) or find_white(tensor)).results
    assert result.boxes.tolist() == [[300, 100, 304, 104]]
    assert {shape[1:] for shape in shapes} == {(3, 128, 128)}
    assert len(shapes) < sum(shape[0] for shape in shapes) == 9


def test_objects_of_two_classes_in_one_place_stay_two():
    def model(tensor):
        return [
            {"boxes": np.tile(each["boxes"], (2, 1)), "labels": sorted("ab" * len(each["boxes"]))}
            for each in find_white(tensor)
        ]

    assert sorted(first(picture_with((128, 200), [(90, 9, 110, 30)]), model=model, tiles=128).results[0].labels) == [
        "a",
        "b",
    ]


def test_a_classifier_is_refused():
    with pytest.raises(streampipe.ConfigError, match="classifies whole pictures"):
        first(picture_with((200, 200), []), tiles=128, model=lambda tensor: [{"labels": ["cat"]}] * len(tensor))
