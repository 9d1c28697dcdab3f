"""How many cameras a machine holds within a budget, found by running them."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from streampipe.budgets.limits import NO_LOSS
from streampipe.options.source import Source
from streampipe.pipeline import Pipeline
from streampipe.reporting.findings import MOST_LOST

_WARM_UP_S = 2.0
_CPU_BOUND = 0.85


class Trial(NamedTuple):
    cameras: int
    seconds: float
    p99_ms: float | None
    lost: float  # the share of wanted frames, for the camera that lost most
    cpu: float  # the share of all cores
    held: bool
    limit: str


def _limit(report: dict[str, Any], cpu: float) -> str:
    stage = report["bottleneck"]
    if stage == "model":
        return "the model"
    if stage == "batch" or not stage:
        return "the time that a batch takes to fill" if stage else "the source, which gave no frames"
    return f"the CPU, mostly in {stage}" if cpu >= _CPU_BOUND else f"latency in {stage}, before the CPU is full"


def try_cameras(source: Source, cameras: int, seconds: float, options: dict[str, Any]) -> Trial:
    """It holds if ``total``'s p99 is within its budget and no camera loses over 1% of its frames."""
    ages_ms: list[float] = []
    before: dict[str, Counter[str]] | None = None
    with Pipeline(
        {f"camera {i + 1}": source for i in range(cameras)}, **options, duration=_WARM_UP_S + seconds
    ) as pipe:
        began_s = time.monotonic()
        for batch in pipe:
            if before is not None:
                ages_ms += [frame.age_ms for frame in batch.frames]
            elif time.monotonic() - began_s >= _WARM_UP_S:
                before = {
                    state.name: state.dropped + Counter(delivered=state.delivered) for state in pipe.source_states
                }
                began_s, cpu_s = time.monotonic(), time.process_time()
    report = pipe.report().to_dict()
    if before is None or not ages_ms:
        return Trial(cameras, seconds, None, 1.0, 0.0, False, _limit(report, 0))
    cpu = (time.process_time() - cpu_s) / (time.monotonic() - began_s) / report["machine"]["cores"]
    lost = 0.0
    for state in pipe.source_states:
        counts = state.dropped + Counter(delivered=state.delivered) - before[state.name]
        wanted = counts.total() - sum(counts[why] for why in NO_LOSS)
        lost = max(lost, 1 - counts["delivered"] / wanted if wanted else not counts["still"])
    p99_ms = float(np.percentile(ages_ms, 99))
    held = p99_ms <= pipe.options.budgets["total"].ms and lost <= MOST_LOST
    return Trial(cameras, seconds, round(p99_ms, 1), round(lost, 4), round(cpu, 3), held, _limit(report, cpu))


def search(run: Callable[[int, float], Trial], seconds: float, most: int) -> tuple[int, list[Trial]]:
    """Close in with short trials, then step down until a long one holds."""
    trials: list[Trial] = []

    def holds(cameras: int, length_s: float) -> bool:
        trials.append(run(cameras, length_s))
        return trials[-1].held

    good, bad = 0, most + 1
    while bad - good > max(1, good // 12):
        if not trials or bad <= most:
            cameras = (good + bad) // 2 if trials else 1
        else:  # Guess from the CPU's load so far.
            cameras = min(
                max(good + 1, min(int(good * 0.85 / max(trials[-1].cpu, 0.01)), 8 * good), good * 5 // 4), most
            )
        good, bad = (cameras, bad) if holds(cameras, seconds) else (good, cameras)
    while good and not holds(good, 4 * seconds):
        good -= max(1, good // 12)
    return good, trials
