"""CUDA streams of our own. torch's default one is left to FFmpeg, whose copies would queue behind any work there."""

import contextlib
from collections.abc import Iterator
from functools import cache

import torch


@cache
def own_stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """One for each purpose, as torch keeps freed memory by stream. A high priority sets it apart from users' own."""
    return torch.cuda.Stream(device, priority=-1)


@contextlib.contextmanager
def beside_caller(device: torch.device, purpose: str) -> Iterator[list[float]]:
    """On leaving, the work inside is done, so what it made can be read on any stream.

    The list then holds its time by the card's own clock, if the device is a card.
    """
    seconds: list[float] = []
    if device.type != "cuda":
        yield seconds
        return
    stream = own_stream(device, purpose)
    began, ended = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True, blocking=True)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        began.record(stream)
        try:
            yield seconds
        finally:
            ended.record(stream)
            ended.synchronize()
    seconds.append(began.elapsed_time(ended) / 1000)
