"""What this machine is, for reports and for ``doctor``."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any


@cache
def version_of(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@cache
def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def summary(cores: int) -> dict[str, Any]:
    versions = {name: version_of(name) for name in ("streampipe", "torch", "av")}
    return {
        "processor": processor(),
        "cores": cores,
        "system": platform.system(),
        "python": platform.python_version(),
        **versions,
    }
