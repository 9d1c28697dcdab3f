"""Connecting to Ray, and what it gave a task."""

import contextlib
import logging
import os
import signal
from collections.abc import Iterator, Mapping
from typing import Any

from streampipe.errors import ConfigError
from streampipe.ray import require_ray

GPU_SHARE = 0.49  # of an actor, so that a card can take over from one that is lost
_PLACING_S = 10.0


def connect(address: str | None) -> Any:
    """For the commands. With no address, Ray starts here, on loopback alone. Returns the ``ray`` module."""
    require_ray()
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address is None:
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Despite its name, this keeps Ray on loopback.
    import ray

    from streampipe.runtime.cores import usable_cores

    here = {} if address else {"num_cpus": usable_cores(), "include_dashboard": False}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address or "local", logging_level=logging.ERROR, log_to_driver=False, **here)  # type: ignore[arg-type]
    except (ConnectionError, ValueError) as error:
        raise ConfigError(f"no Ray cluster answers at {address}: {str(error).splitlines()[0]}") from None
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray put in one that exits.
    return ray


def task_cores() -> int:
    import ray

    return max(int(ray.get_runtime_context().get_assigned_resources().get("CPU", 1)), 1)


def wants_gpu(options: Mapping[str, Any]) -> bool:
    """Whether each task or actor is to ask Ray for a card, which it then knows as ``cuda``."""
    import ray

    device, has_gpu = str(options.get("device", "cpu")), bool(ray.cluster_resources().get("GPU"))
    if device.startswith("cuda:") and device != "cuda:0":
        raise ConfigError(f"device {device!r}: Ray chooses the card, so say cuda")
    return device.startswith("cuda") or (device == "auto" and has_gpu)


@contextlib.contextmanager
def one_to_a_card() -> Iterator[None]:
    """Ray fills a card before it takes the next. Within this, each free card has room for one ``GPU_SHARE`` only."""
    import ray
    from ray.util import placement_group, remove_placement_group

    cards = int(ray.available_resources().get("GPU", 0))
    if not cards:
        yield
        return
    blockers = placement_group([{"GPU": 1 - GPU_SHARE}] * cards)
    try:
        blockers.wait(_PLACING_S)
        yield
    finally:
        remove_placement_group(blockers)
