"""Non-maximum suppression that stops at ``most`` objects. Libraries compare every pair, which takes longer than a small
network does when the threshold is low."""

from typing import Any

import numpy as np

from streampipe.preprocess.kernel import jit

MOST_OVERLAP = 0.5  # Ultralytics' default


@jit.kernel
def nms(boxes: Any, classes: Any, most: int) -> Any:
    """The rows to keep, of boxes that are sorted best first."""
    kept, count = np.empty(most, np.intp), 0
    for i in range(len(boxes)):
        area = (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])
        for j in kept[:count]:
            width = min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0])
            height = min(boxes[i, 3], boxes[j, 3]) - max(boxes[i, 1], boxes[j, 1])
            if classes[i] == classes[j] and width > 0 and height > 0:
                other = (boxes[j, 2] - boxes[j, 0]) * (boxes[j, 3] - boxes[j, 1])
                if width * height > MOST_OVERLAP * (area + other - width * height):
                    break
        else:
            kept[count], count = i, count + 1
            if count == most:
                break
    return kept[:count]


def oriented_nms(boxes: Any, classes: Any, most: int) -> Any:
    """For centre, width, height and angle. A box goes if any better one overlaps it, kept or not.

    The overlap is ProbIoU (Llerena et al., 2021): one less the Hellinger distance of the boxes as Gaussians.
    """
    along, across, cos, sin = boxes[:, 2] ** 2 / 12, boxes[:, 3] ** 2 / 12, np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    covariances = np.stack(
        [along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin]
    )
    spreads = np.sqrt(along * across) + 1e-9  # the root of each covariance's determinant
    nearest = -np.log(1 - (1 - MOST_OVERLAP) ** 2)  # as a Bhattacharyya distance
    kept: list[int] = []
    for i in range(len(boxes)):
        (better,) = (classes[:i] == classes[i]).nonzero()
        xx, yy, xy = (covariances[:, better] + covariances[:, i, None]) / 2
        (x, y), determinant = (boxes[better, :2] - boxes[i, :2]).T, np.maximum(xx * yy - xy**2, 1e-18)
        distances = (yy * x**2 - 2 * xy * x * y + xx * y**2) / (8 * determinant)
        distances += np.log(determinant / (spreads[better] * spreads[i])) / 2
        kept += [] if (distances < nearest).any() else [i]
        if len(kept) == most:
            break
    return np.array(kept, np.intp)
