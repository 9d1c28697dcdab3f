"""Shows a class's options in ``help()``, in notebooks and to ``inspect``, none of which unpack ``**options``."""

import inspect
from collections.abc import Callable
from typing import Any

from streampipe.options.definition import Definition, definitions


def documented[T: type](keywords: Any = None, holder: Any = None, **own_defaults: Any) -> Callable[[T], T]:
    """For a class that takes ``**options: Unpack[keywords]`` and checks them with the dataclass ``holder``.

    Without arguments, for a dataclass of options itself.
    """

    def decorate(cls: T) -> T:
        options = definitions(holder or cls)
        if keywords:
            types = keywords.__annotations__
            options = {name: each for name, each in options.items() if name in types}
            options |= {name: options[name]._replace(default=value) for name, value in own_defaults.items()}
            _spell_out(cls.__init__, options, types)  # type: ignore[misc]
        lines = [f"    {name}: {each.meaning}" for name, each in options.items()]
        cls.__doc__ = "\n".join([inspect.getdoc(cls) or "", "", "Options:", *lines])
        return cls

    return decorate


def _spell_out(function: Any, options: dict[str, Definition], types: dict[str, Any]) -> None:
    signature = inspect.signature(function)
    *named, _options = signature.parameters.values()
    named += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=types[name])
        for name, each in options.items()
    ]
    function.__signature__ = signature.replace(parameters=named)
