"""What decoding needs of a card."""

import re
from typing import Any

import torch

# No library call gives the number of engines. More decoders than engines only cost memory.
_ENGINES = {r"G?H[128]00|H20|G?B[123]00": 7, r"A[18]00": 5, r"L4|A30|RTX PRO": 4, r"L40S?|Ada": 3}
_USUAL_ENGINES = 2


def engines_of(name: str) -> int:
    known = (count for pattern, count in _ENGINES.items() if re.search(rf"\b({pattern})\b", name))
    return next(known, _USUAL_ENGINES)


class Card:
    def __init__(self, device: torch.device) -> None:
        properties = torch.cuda.get_device_properties(device)
        self.device, self.index = device, device.index
        self.engines, self.memory_bytes = engines_of(properties.name), properties.total_memory
        self._default_stream = torch.cuda.default_stream(device)

    def make_current(self) -> None:
        """FFmpeg must share torch's CUDA context, which a call on this thread makes current."""
        torch.cuda.set_device(self.device)
        self._default_stream.query()

    def mark(self) -> Any:
        """An event behind the copies that FFmpeg has queued, which it does on the default stream."""
        event = torch.cuda.Event(blocking=True)
        event.record(self._default_stream)
        return event

    def tensors_of(self, frame: Any) -> list[torch.Tensor]:
        return [torch.from_dlpack(plane.__dlpack__()) for plane in frame.planes]
