"""A dataset's rows, and how a DataLoader stacks them."""

from typing import Any

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map  # as default_collate's docs name them

from streampipe.preprocess.pool import Pool

_pool = Pool(pinned=False)  # Fresh memory would cost a fifth of the rate.


class Sample(dict[str, Any]):
    """A plain dict, with a type of its own for ``default_collate`` to know it by."""


def _stacked(values: list[Any], collate_fn_map: Any) -> Any:
    """``torch.stack`` starts torch's threads, which then spin on the decoders' cores and cost a third of the rate."""
    first = values[0]
    is_plain = type(first) is torch.Tensor and first.is_cpu
    is_plain = is_plain and all(value.shape == first.shape and not value.requires_grad for value in values)
    if is_plain and not torch.utils.data.get_worker_info():  # A worker has one thread, and stacks into shared memory.
        return _pool.stacked(values)
    return collate(values, collate_fn_map=collate_fn_map)


def _collate(samples: list[Sample], *, collate_fn_map: Any) -> dict[str, Any]:
    return {key: _stacked([sample[key] for sample in samples], collate_fn_map) for key in samples[0]}


default_collate_fn_map[Sample] = _collate
