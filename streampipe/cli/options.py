"""The commands' flags. Those for the pipeline's options are made from the options' own definitions."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from streampipe.budgets.limits import parse_budgets
from streampipe.options.definition import Definition, Tag, definitions
from streampipe.options.pipeline import Options

SourceArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="SOURCE...", help="Files, folders, globs, URLs, camera numbers, or - for stdin.", show_default=False
    ),
]
AddressFlag = Annotated[str | None, typer.Option(help="A Ray cluster to run on.")]
ReportFlag = Annotated[
    list[Path] | None,
    typer.Option("--report", metavar="FILE.json|FILE.html", help="Write the report. May be repeated."),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON alone on stdout.")]


def _parameter(name: str, option: Definition) -> inspect.Parameter:
    """None stands for "not given", so that a config file or a model can still set the option."""
    flag, words = option.flag, name.replace("_", "-")
    spelling = flag.name or (f"--{words}/--no-{words}" if flag.type is bool else f"--{words}")
    text = option.meaning + " May be repeated." * (get_origin(flag.type) is list)
    text += f" [default: {option.default}]" if option.default else ""
    metavar = flag.metavar or "|".join(getattr(option.check, "choices", ())) or None
    optional: Any = flag.type | None
    annotation = Annotated[optional, typer.Option(spelling, help=text, metavar=metavar, show_default=False)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_options(tag: Tag) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command a flag for each option with this tag. Its first argument gets those that were given."""
    flags = definitions(Options, tag)

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def call(**arguments: Any) -> Any:
            given = {name: value for name in flags if (value := arguments.pop(name)) not in (None, [])}
            if "budgets" in given:
                given["budgets"] = parse_budgets(given["budgets"], own_stages=False)
            return command(given, **arguments)

        _options, *own = inspect.signature(command).parameters.values()
        parameters = own + [_parameter(name, option) for name, option in flags.items()]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        return call

    return decorate
