"""Video as a Ray Dataset."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowTensorArray

from streampipe.errors import ConfigError
from streampipe.options.pipeline import Options, for_dataset
from streampipe.pipeline import Pipeline
from streampipe.ray.cluster import task_cores, wants_gpu
from streampipe.ray.storage import cut, list_sources, opened, state_of
from streampipe.sources.base import ResolvedSource

_TASKS_PER_CORE = 4
_LEAST_FRAMES, _MOST_BYTES = 60, 128 << 20  # in one part of a file
_BATCH = 8  # Ray joins these into blocks. A batch holds on to its full-size pictures, so it is kept short.


def _blocks(sources: list[ResolvedSource], options: dict[str, Any]) -> Iterator[pyarrow.Table]:
    for source in sources:
        with opened(source) as local:
            for batch in Pipeline([local], **{"workers": task_cores(), **options}, batch_size=_BATCH, pin_memory=False):
                yield pyarrow.table(
                    {
                        "image": ArrowTensorArray.from_numpy(batch.tensor.cpu().numpy()),
                        "source": [frame.source for frame in batch.frames],
                        "index": np.array([frame.index for frame in batch.frames], np.int64),
                        "time_s": [frame.time_s for frame in batch.frames],
                    }
                )


def _is_enough(part_bytes: float, frames: int, nbytes: int) -> bool:
    return frames >= _LEAST_FRAMES and nbytes >= part_bytes


class _Videos(Datasource):
    def __init__(self, tasks: list[list[ResolvedSource]], options: dict[str, Any]) -> None:
        super().__init__()
        self._tasks, self._options = tasks, options

    def get_name(self) -> str:
        return "Video"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(partial(_blocks, sources, self._options), unknown) for sources in self._tasks]


def read(given: Any, filesystem: Any, options: dict[str, Any]) -> ray.data.Dataset:
    checked = for_dataset(options, "Ray Dataset")
    if checked.dtype == "bfloat16":
        raise ConfigError("dtype='bfloat16' does not apply to a Ray Dataset")
    if checked.clip:
        raise ConfigError("clip does not apply to a Ray Dataset, whose tasks each read a part of a file")
    sources = list_sources(given, checked, filesystem)
    for source in sources:
        source.check_found()
    if not ray.is_initialized():
        ray.init()
    sizes = [sum(size for size, _ in state_of(source)) for source in sources]
    part_bytes = min(sum(sizes) / (_TASKS_PER_CORE * max(ray.cluster_resources().get("CPU", 1), 1)), _MOST_BYTES)
    span = Options(start=checked.start, end=checked.end)
    cutter = ray.remote(cut)
    cutting = [
        cutter.remote(source, span, partial(_is_enough, part_bytes)) if size > 1.5 * part_bytes else None
        for source, size in zip(sources, sizes, strict=True)
    ]

    # Small files share a task.
    tasks: list[list[ResolvedSource]] = []
    filled = part_bytes
    for source, size, pending in zip(sources, sizes, cutting, strict=True):
        if pending is not None:
            tasks, filled = tasks + [[part] for part in ray.get(pending)], part_bytes
        elif filled >= part_bytes:
            tasks.append([source])
            filled = size
        else:
            tasks[-1].append(source)
            filled += size
    needs = {"num_gpus": 1} if wants_gpu(options) else None
    return ray.data.read_datasource(_Videos(tasks, options), override_num_blocks=len(tasks), ray_remote_args=needs)
