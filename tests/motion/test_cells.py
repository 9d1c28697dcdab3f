"""The compiled loops against the same rule in plain NumPy."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streampipe.motion.cells import changed_cells, count_marked

LEAST = 9.0


def plain_levels(cells, reference):
    before, step = reference.astype(float), cells.astype(float) - reference
    gain = np.clip(np.mean((before - before.mean()) * step) / (before.var() + 1), -0.25, 0.25)
    levels = step if abs(step.mean()) > 25 else step - step.mean() - gain * (before - before.mean())
    for top in range(0, len(levels), 16):
        for left in range(0, levels.shape[1], 16):
            block = levels[top : top + 16, left : left + 16]
            block -= block.clip(-LEAST, LEAST).mean()
    return np.abs(levels)


def plain_marks(levels, margin):
    threshold = np.clip(5.5 * levels.clip(max=LEAST).mean(), LEAST, 2 * LEAST) + margin
    over = (levels > threshold).astype(np.uint8)
    near = cv2.boxFilter(over, -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT)
    return (over > 0) & ((near > 1) | (levels > 2.5 * threshold))


@given(
    shape=st.sampled_from([(1, 1), (1, 70), (33, 2), (17, 49), (135, 240), (180, 200)]),
    seed=st.integers(0, 1000),
    light=st.sampled_from([0, -12, 40]),
    noise=st.sampled_from([0, 2, 6]),
)
def test_the_marks_are_those_of_the_plain_rule_but_for_rounding(shape, seed, light, noise):
    draws = np.random.default_rng(seed)
    reference = draws.integers(0, 256, shape, np.uint8)
    moved = (draws.random(shape) < 0.1) * draws.normal(0, 25, shape)
    cells = (reference + moved + light + draws.normal(0, noise, shape)).clip(0, 255).astype(np.uint8)
    marks, levels = changed_cells(cells, reference, LEAST), plain_levels(cells, reference)
    assert (plain_marks(levels, 0.02) <= marks).all() and (marks <= plain_marks(levels, -0.02)).all()
    assert count_marked(marks) == np.count_nonzero(marks)
