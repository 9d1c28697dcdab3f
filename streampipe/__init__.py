"""Cameras, video files and images to model-ready tensors, on time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streampipe.budgets.limits import Budget
from streampipe.errors import BudgetExceeded, ConfigError, OutputError, SourceError, StreamPipeError

if TYPE_CHECKING:
    from streampipe.frame import Batch, Frame
    from streampipe.inference.result import Result
    from streampipe.options.grid import Grid
    from streampipe.options.source import Source
    from streampipe.pipeline import Pipeline
    from streampipe.reporting.report import Report
    from streampipe.runtime.events import Event
    from streampipe.sources.push import PushSource
    from streampipe.training.dataset import FrameDataset
    from streampipe.training.pack import Pack
    from streampipe.training.single import Preprocess
    from streampipe.training.video import Video

__version__ = "0.1.0"

# Loaded on first use, so that `streampipe --help` does not wait for torch.
_HOMES = {
    "Batch": "frame",
    "Event": "runtime.events",
    "Frame": "frame",
    "FrameDataset": "training.dataset",
    "Grid": "options.grid",
    "Pack": "training.pack",
    "Pipeline": "pipeline",
    "Preprocess": "training.single",
    "PushSource": "sources.push",
    "Report": "reporting.report",
    "Result": "inference.result",
    "Source": "options.source",
    "Video": "training.video",
}

__all__ = [
    "Batch",
    "Budget",
    "BudgetExceeded",
    "ConfigError",
    "Event",
    "Frame",
    "FrameDataset",
    "Grid",
    "OutputError",
    "Pack",
    "Pipeline",
    "Preprocess",
    "PushSource",
    "Report",
    "Result",
    "Source",
    "SourceError",
    "StreamPipeError",
    "Video",
]


if not TYPE_CHECKING:  # Type checkers would take it to mean that any name exists.

    def __getattr__(name: str) -> Any:
        if name == "ray":
            return import_module("streampipe.ray")
        if name not in _HOMES:
            raise AttributeError(f"module 'streampipe' has no attribute {name!r}")
        return getattr(import_module(f"streampipe.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
