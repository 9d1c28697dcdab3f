"""A process's share of the cores, where a DataLoader or DDP has started several."""

import os

import torch

from streampipe.runtime.cores import usable_cores


def own_cores() -> int:
    worker = torch.utils.data.get_worker_info()
    processes = (worker.num_workers if worker else 1) * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(usable_cores() // processes, 1)
