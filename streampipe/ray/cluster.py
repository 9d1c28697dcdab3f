"""Connecting to Ray, and what it gave a task."""

import logging
import os
import signal
from typing import Any

from streampipe.errors import ConfigError
from streampipe.ray import require_ray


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
