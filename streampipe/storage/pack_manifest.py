"""A pack's ``pack.json``."""

import json
from pathlib import Path
from typing import Any

from streampipe.errors import SourceError

VERSION = 2
MANIFEST = "pack.json"


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] in range(1, VERSION + 1) and all(isinstance(name, str) for name in manifest["sources"]):
            return manifest
        cause = f"it has format version {manifest['version']}, and this streampipe reads up to {VERSION}"
    except (OSError, ValueError, KeyError, TypeError):
        cause = f"its {MANIFEST} is missing or damaged"
    raise SourceError(f"{folder}: not a pack that can be read: {cause}")
