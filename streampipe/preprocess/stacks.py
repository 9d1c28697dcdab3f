"""Batches of rows that were made one by one, and may differ in shape."""

from collections.abc import Callable, Mapping
from itertools import groupby

import torch

from streampipe.preprocess.gpu.loans import finished


class Stacks:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stacks: list[tuple[list[int], torch.Tensor]] = []

    def fill(
        self, slots: list[int], samples: Mapping[int, torch.Tensor], stack: Callable[[list[int]], torch.Tensor]
    ) -> list[list[int]]:
        """``stack`` makes a tensor of each run of slots whose ``samples`` are alike. Returns those runs."""
        for _, run in groupby(slots, lambda slot: (samples[slot].shape, samples[slot].dtype)):
            group = list(run)
            self._stacks.append((group, finished(stack(group).to(self._device))))
        return [group for group, _ in self._stacks]

    def rows(self, slots: list[int]) -> torch.Tensor:
        group, stack = next(each for each in self._stacks if slots[0] in each[0])
        return stack if slots == group else finished(stack[[group.index(slot) for slot in slots]])
