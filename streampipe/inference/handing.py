"""The last step of a model stage."""

from streampipe.batch.batcher import HandOver
from streampipe.budgets.policy import BudgetPolicy
from streampipe.frame import Batch
from streampipe.runtime.state import Item


def hand_over(batch: Batch, items: list[Item], kept: list[int], policy: BudgetPolicy) -> HandOver | None:
    """Judge the ``total`` time of these rows, and count those that pass as delivered. None if there are none."""
    now_s = policy.meter.clock.now()
    if not (kept := [row for row in kept if policy.judge_total(items[row], now_s)]):
        return None
    batch, items = batch.part(kept), [items[row] for row in kept]
    ages_s = [item.age_s(now_s) for item in items]
    for frame, item, age_s in zip(batch.frames, items, ages_s, strict=True):
        frame.age_ms, item.luma = age_s * 1000, None
    policy.meter.deliver(items, ages_s, now_s)
    return batch, items
