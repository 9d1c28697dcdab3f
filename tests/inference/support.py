"""A stand-in detector whose right answers are known by arithmetic."""

import cv2
import numpy as np
import torch
from torchvision.ops import box_iou

import streampipe


def picture_with(size, boxes):
    picture = np.zeros((*size, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        picture[y1:y2, x1:x2] = 255
    return picture


def find_white(tensor):
    """Each white region's box and mask."""
    found = []
    for image in tensor:
        count, labels, stats, _ = cv2.connectedComponentsWithStats((image[0] > 0.75).numpy().astype(np.uint8))
        boxes = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]])
        masks = labels == np.arange(1, count)[:, None, None]
        found.append({"boxes": boxes, "masks": masks, "labels": ["white"] * len(boxes), "scores": [0.9] * len(boxes)})
    return found


def first(source, **options):
    """The first batch, of one picture or of a file."""
    return next(iter(streampipe.Pipeline(iter([source]) if isinstance(source, np.ndarray) else source, **options)))


def overlaps(theirs, ours):
    """For each of their boxes, its IoU with the nearest of ours."""
    return box_iou(*(torch.as_tensor(np.array(each), dtype=torch.float64) for each in (theirs, ours))).amax(1).numpy()


def mask_iou(a, b):
    return (a & b).sum() / max((a | b).sum(), 1)
