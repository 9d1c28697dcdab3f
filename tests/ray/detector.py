"""A model that reads each frame's number, slowly enough to be killed at it."""

import time

from tools.clips import number_in


def find(tensor):
    time.sleep(0.01)
    return [{"boxes": [[0, 0, 64, 48]], "labels": [number_in(image)], "scores": [1.0]} for image in tensor]


find.options = {"size": None, "dtype": "uint8", "layout": "hwc"}
