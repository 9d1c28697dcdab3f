"""What every source is plugged into."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streampipe.batch.batcher import Batcher
from streampipe.budgets.meter import Meter
from streampipe.decode.container import CodecTemplate
from streampipe.decode.decoder import Decoder
from streampipe.options.pipeline import Options
from streampipe.picture import Picture
from streampipe.runtime.clock import Clock
from streampipe.runtime.state import SourceState
from streampipe.runtime.supervisor import Supervisor


class Decoders:
    """Makes decoders on the CPU. A subclass adds a GPU's."""

    def __init__(self, options: Options, clock: Clock, cores: int) -> None:
        self._options, self._clock = options, clock
        self.workers = cores  # the threads that share out files

    def make(self, template: CodecTemplate, threads: int, worker: int | None, *, strict: bool = False) -> Decoder:
        """``worker`` numbers the threads that share out files; a camera or a paced file has none."""
        return Decoder(template, threads, self._options.color_matrix, self._clock, strict=strict)


@dataclass(frozen=True)
class SourceContext:
    options: Options
    cores: int
    supervisor: Supervisor
    meter: Meter
    batcher: Batcher
    decoders: Decoders
    plan_ahead: Callable[[Picture, SourceState], object]  # has the preprocessor plan for a picture now
    cache: Any = None  # see cache.py
