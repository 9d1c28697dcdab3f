"""Compiling with numba."""

import contextlib
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.runtime import rtsys

from streampipe.preprocess.kernel.linking import ForCallersOnly
from streampipe.runtime.events import log

_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_FLAGS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
_INNER: dict[str, Any] = {
    "_nrt": False,  # no reference counts
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": ForCallersOnly,
}
_EXACT_INNER: dict[str, Any] = _FLAGS | _INNER | {"fastmath": False, "_nrt": True}

step: Any = numba.njit(**_FLAGS, **_INNER, forceinline=False)  # Left unsaid, it would be inherited from the caller.
inline: Any = numba.njit(**_FLAGS, **_INNER, forceinline=True)


def _cached(function: Callable[..., Any], **flags: Any) -> Any:
    """For what Python calls. numba's disk cache notices changes to the function's own file alone, hence the name."""
    function.__qualname__ += f"_{_SOURCES:x}"
    try:
        compiled: Any = numba.njit(**_FLAGS | flags, cache=True)(function)
    except RuntimeError:  # Neither the install nor the home folder is writable: compile in each process.
        return numba.njit(**_FLAGS | flags)(function)
    # numba has no public way to go on when the disk is too full for its cache.
    compiled._cache.save_overload = partial(_unless_disk_fails, compiled._cache.save_overload)
    compiled._cache.load_overload = partial(_load_or_say, compiled._cache._load_overload)
    return compiled


def _load_or_say(load: Callable[..., Any], signature: Any, context: Any) -> Any:
    """numba's own way first imports all that it could need to compile, which takes longer than loading does."""
    rtsys.initialize(context)
    if (loaded := load(signature, context)) is None:
        say_compiling()
    return loaded


def is_yet_to_be_kept(compiled: Any) -> bool:
    """Whether there is a folder to keep it in, and it has never been compiled there."""
    folder = compiled.stats.cache_path
    return bool(folder) and not compiled.signatures and not any(Path(folder).glob(f"*.{compiled.__qualname__}-*.nbi"))


@cache
def say_compiling() -> None:
    log.info("compiling kernels for this processor, which are kept for later runs", extra={"is_progress": True})


def _unless_disk_fails(save: Callable[..., None], *arguments: object) -> None:
    with contextlib.suppress(OSError):
        save(*arguments)


kernel = partial(_cached, nogil=True)
brief = _cached  # It keeps the interpreter lock, as getting that back would take longer than the call.
exact = partial(_cached, fastmath=False)  # as ``brief``, for arithmetic whose rounding decides which pixel is read
exact_step: Any = numba.njit(**_EXACT_INNER, forceinline=False)
exact_inline: Any = numba.njit(**_EXACT_INNER, forceinline=True)
