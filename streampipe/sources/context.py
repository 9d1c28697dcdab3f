"""What a source works with while it runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from streampipe.budgets.policy import BudgetPolicy
from streampipe.decode.emit import Emitter, FrameFilter
from streampipe.options.pipeline import Options
from streampipe.runtime.state import Item, SourceState
from streampipe.runtime.supervisor import Supervisor

if TYPE_CHECKING:
    from streampipe.batch.batcher import Batcher
    from streampipe.decode.decoder import DecoderFactory
    from streampipe.sources.cache import Cache
    from streampipe.sources.registry import SourceRegistry


@dataclass
class SourceContext:
    options: Options
    cores: int
    supervisor: Supervisor
    policy: BudgetPolicy
    batcher: "Batcher"
    decoders: "DecoderFactory"
    filters: Sequence[FrameFilter]
    cache: "Cache | None" = None
    reduction_for: Any = None  # ``Fitter.reduction_for``, unless every picture is needed at full size
    registry: "SourceRegistry" = field(init=False)  # It enters itself.

    def __post_init__(self) -> None:
        self.meter, self.clock = self.policy.meter, self.policy.meter.clock

    def new_emitter(self, put: Callable[[list[Item]], None]) -> Emitter:
        return Emitter(self.policy, self.filters, put)

    def paced_among(self, state: SourceState) -> int:
        """The sources that share the cores with a paced file; 0 for one at full speed."""
        return self.policy.limits.sharing if state.timed else 0

    def end(self, state: SourceState) -> None:
        """The source will queue no more frames."""
        state.ended = True
        self.policy.set_playing(state, False)
