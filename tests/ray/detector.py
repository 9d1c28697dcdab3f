"""A model that reads each frame's number, slowly enough to be killed at it."""

import time

from tools.clips import number_in


def find(tensor):
    time.sleep(0.01)
    return [{"boxes": [[0, 0, 64, 48]], "labels": [number_in(image)], "scores": [1.0]} for image in tensor]


find.options = {"size": None, "dtype": "uint8", "layout": "hwc"}


def outline(tensor):
    masks = tensor.new_zeros((2, *tensor.shape[2:]))
    masks[1, 6:16, 5:25] = 1
    return [{"masks": masks, "labels": ["dog", "cat"], "keypoints": [[[1, 2]], [[3, 4]]], "kg": [9, 4]}] * len(tensor)
