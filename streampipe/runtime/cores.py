"""What this process may really use."""

import math
import os
from pathlib import Path


def _quota(folder: Path) -> float:
    """A cgroup's CPU limit in cores, under version 2 or version 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((folder / name).read_text() for name in names).split()
            return int(quota) / int(period) if int(quota) > 0 else math.inf
        except (OSError, ValueError):  # no such file, or "max"
            continue
    return math.inf


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in the affinity mask, or the tightest quota on this process's cgroup and those above it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    membership = root / "proc/self/cgroup"
    quota = math.inf
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount, inner = root / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(group.lstrip("/"))
            quota = min(quota, *(_quota(mount / folder) for folder in (inner, *inner.parents)))
    return max(1, math.ceil(min(cores, quota)))
