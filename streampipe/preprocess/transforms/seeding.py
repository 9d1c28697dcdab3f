"""Random transforms that repeat under a seed, whichever thread runs them and whatever else draws meanwhile."""

import hashlib
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DRAWS = frozenset(
    [
        *(
            getattr(torch, name)
            for name in ("rand", "randn", "randint", "randperm", "normal", "bernoulli", "multinomial", "poisson")
        ),
        *(
            getattr(torch.Tensor, name)
            for name in ("uniform_", "normal_", "random_", "bernoulli_", "exponential_", "multinomial")
        ),
        torch._sample_dirichlet,
    ]
)
# Not every torch version lets these take a generator.
_LIKE: dict[Any, Any] = {torch.rand_like: torch.Tensor.uniform_, torch.randn_like: torch.Tensor.normal_}


class OwnGenerator(TorchFunctionMode):
    """Within it, and on this thread alone, torch's random functions draw from a generator seeded by ``key``."""

    def __init__(self, *key: object) -> None:
        super().__init__()
        self._seed = int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest())
        self._generators: dict[torch.device, torch.Generator] = {}

    @property
    def has_drawn(self) -> bool:
        return bool(self._generators)

    def __torch_function__(self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if kwargs.get("generator") is None:
            if function in _LIKE:
                function, args, kwargs = _LIKE[function], (torch.empty_like(*args, **kwargs),), {}
            if function in _DRAWS:
                on = next((value.device for value in args if isinstance(value, torch.Tensor)), "cpu")
                kwargs = kwargs | {"generator": self._generator(torch.device(kwargs.get("device") or on))}
        return function(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]
