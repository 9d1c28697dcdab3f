"""Picks the way to make batches, from the options and the machine."""

import torch
from streampipe.preprocess.canvas import CpuPreprocessor, Fitting


def make_preprocessor(options, meter):
    return CpuPreprocessor(Fitting(options), pinned=False)
