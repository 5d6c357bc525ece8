"""Arguments that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from gpuwitness.evidence.job import Rules
from gpuwitness.units import parse_duration

Command = TypeVar("Command", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, readable=False)


class _Duration(click.ParamType):  # type: ignore[type-arg,unused-ignore]
    """A length of time such as 50ms, as nanoseconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return value if isinstance(value, int) else parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION = _Duration()

top_option = click.option(
    "--top",
    type=click.IntRange(1),
    default=5,
    metavar="N",
    help="List this many kernels, idle gaps and ranges in the summary, not 5.",
)

arguments_option = click.option(
    "--arguments", is_flag=True, help="Keep the arguments of other people's processes, with secrets masked."
)


def rule_options(command: Command) -> Command:
    """The command gets them as keyword arguments, to pass on to `rules_from`."""
    options = [
        click.option(
            "--gpu",
            "gpus",
            multiple=True,
            metavar="INDEX|UUID",
            help="Judge this GPU, not those the job used.",
        ),
        click.option("--allow", multiple=True, metavar="PID|NAME", help="Excuse a known neighbour."),
        click.option(
            "--tolerate",
            "tolerate_ns",
            type=DURATION,
            help="Still exclusive if other processes use at most this much GPU time in total.",
        ),
        click.option("--display", multiple=True, metavar="NAME", help="Count this process as display."),
        click.option(
            "--display-budget",
            "display_budget_percent",
            type=percent,
            metavar="PERCENT",
            help="The most that the display may take of any second, and of the job's window.  [default: 10]",
        ),
        click.option(
            "--strict",
            is_flag=True,
            help="Also reject processes that only hold a context.",
        ),
        click.option(
            "--accept", type=click.Choice(["sampled"]), help="Without a trace, let samples give `exclusive`."
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def rules_from(options: dict[str, Any], base: Rules | None = None) -> Rules:
    """What was given on the command line, on top of `base`."""
    base = base or Rules()
    numbers = "tolerate_ns", "display_budget_percent"
    given = {name: options[name] for name in numbers if options[name] is not None}
    return msgspec.structs.replace(
        base,
        gpus=_words(options["gpus"]) or base.gpus,
        allow=base.allow + _words(options["allow"]),
        display=base.display + _words(options["display"]),
        strict=base.strict or options["strict"],
        accept_sampled=base.accept_sampled or options["accept"] == "sampled",
        **given,
    )


def _words(values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(value.encode(errors="surrogateescape").decode(errors="replace") for value in values)


def percent(text: str) -> float:
    if not 0 <= (number := float(text.removesuffix("%"))) <= 100:
        raise ValueError(f"{text} is not between 0 and 100")
    return number
