"""A model over an archive.

Each task decodes a part and runs the model on it, so only detections cross the network.
"""

import json
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import ray

from streampipe.errors import SourceError, StreamPipeError
from streampipe.inference.models.base import Model
from streampipe.inference.models.loading import load_model
from streampipe.options.definition import Tag, from_mapping
from streampipe.options.pipeline import Options
from streampipe.pipeline import Pipeline
from streampipe.ray.cluster import task_cores, wants_gpu
from streampipe.ray.map_folder import MapFolder, row_of, to_parquet
from streampipe.ray.storage import cut, opened
from streampipe.saving.annotations import annotate
from streampipe.sources.base import ResolvedSource

_RETRIES = 8  # by Ray, after a worker or a node has died


@dataclass(frozen=True)
class MapJob:
    options: dict[str, Any]
    part_frames: int  # It does not follow the cluster's size, so that a job can go on with another cluster.

    def is_enough(self, frames: int, _nbytes: int) -> bool:
        return frames >= self.part_frames

    def settings(self) -> dict[str, Any]:
        return {"part_frames": self.part_frames} | from_mapping(Options, self.options).recorded_by(Tag.MAP)


@dataclass
class Outcome:
    rows: int = 0
    parts: int = 0
    parts_before: int = 0  # that an earlier run had finished
    errors: list[str] = field(default_factory=list)


@cache
def _loaded(options: str) -> Model:
    """Once in each worker process."""
    return load_model(json.loads(options))


def _detect(source: ResolvedSource, job: MapJob) -> tuple[bytes | None, int, str | None] | StreamPipeError:
    """Parquet, its number of rows, and what was wrong with the source. Ray would wrap a raised error in a traceback."""
    rows, error = [], None
    try:
        options: Any = {"workers": task_cores(), **job.options}
        options["model"] = _loaded(json.dumps(options))
        with opened(source) as local:
            for batch in Pipeline([local], **options):
                rows += [row_of(annotated, source) for annotated in annotate(batch.frames, batch.results)]
    except SourceError as damage:
        error = str(damage)
    except StreamPipeError as mistake:
        return mistake
    # What gave nothing is not recorded as done, so the next run tries it again.
    return to_parquet(rows, error) if rows or not error else None, len(rows), error


def map_archive(
    sources: list[ResolvedSource], job: MapJob, folder: Path, show: Callable[[float, int, str], None]
) -> Outcome:
    results, outcome = MapFolder(folder, job.settings()), Outcome()
    uncut: deque[tuple[ResolvedSource, set[int]]] = deque()
    for source in sources:
        done, count = results.done(source)
        outcome.parts_before += len(done)
        outcome.errors += results.earlier_errors(source)
        if len(done) != count:
            uncut.append((source, done))
    share = float(len(sources) - len(uncut))  # of the sources, finished

    on_gpu = wants_gpu(job.options)
    cutter = ray.remote(max_retries=_RETRIES)(cut)
    detector = ray.remote(
        max_retries=_RETRIES, num_cpus=job.options.get("workers", 1), num_gpus=int(on_gpu), max_calls=0
    )(_detect)
    waiting: deque[tuple[ResolvedSource, ResolvedSource, int, int]] = deque()  # the source, its part, which of how many
    running: dict[Any, Any] = {}
    try:
        while uncut or waiting or running:
            # Few tasks at a time: Ray needs no queue of millions, and the cluster may grow.
            while (uncut or waiting) and len(running) < 2 * ray.cluster_resources().get("CPU", 1) + 2:
                if waiting:
                    running[detector.remote(waiting[0][1], job)] = waiting[0]
                    waiting.popleft()
                else:
                    running[cutter.remote(uncut[0][0], Options(**job.options), job.is_enough)] = uncut[0]
                    uncut.popleft()
            for ready in ray.wait(list(running), timeout=1)[0]:
                task, value = running.pop(ready), _result(ready)
                if isinstance(value, list):
                    source, done = task
                    if done and results.done(source)[1] != len(value):  # An earlier version cut it otherwise.
                        results.forget(source)
                        outcome.parts_before, done = outcome.parts_before - len(done), set()
                    waiting += [
                        (source, part, number, len(value)) for number, part in enumerate(value, 1) if number not in done
                    ]
                    share += len(done) / len(value)
                    continue
                data, rows, error = value or (None, 0, f"{task[0].label}: every worker that tried it died")
                if data:
                    results.write(task[0], task[2], task[3], data, damaged=bool(error))
                outcome.rows, outcome.parts, share = (
                    outcome.rows + rows,
                    outcome.parts + bool(data),
                    share + 1 / (task[3] if len(task) > 2 else 1),
                )
                outcome.errors += [error] if error else []
            show(share, len(sources), f"{outcome.rows:,} frames in {outcome.parts:,} parts")
    finally:
        for task in running:
            ray.cancel(task, force=True)
    outcome.errors = list(dict.fromkeys(outcome.errors))
    return outcome


def _result(ready: Any) -> Any:
    try:
        value = ray.get(ready)
    except ray.exceptions.WorkerCrashedError:
        return None
    if isinstance(value, StreamPipeError):
        raise value
    return value
