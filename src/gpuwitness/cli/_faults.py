"""The `--faults` option of `run`, whose value can be left out."""

from typing import get_args

import click

from gpuwitness.sources.faults import Mode

_FLAG, _MODES = "--faults", get_args(Mode)

faults_option = click.option(
    _FLAG,
    type=click.Choice(_MODES),
    metavar="[count]",
    help="Report Unified Memory page faults and migrations. --faults=count only counts, which is cheaper.",
)


class CommandWithFaults(click.Command):
    """Click would take the job's first word for the value, as in `--faults python x.py`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (each for each in self.params if isinstance(each, click.Option) and not each.is_flag)
        takes_value = {name for option in options for name in option.opts}
        args, at = list(args), 0
        while at < len(args) and args[at].startswith("-") and args[at] != "--":
            if args[at] == _FLAG and not set(args[at + 1 : at + 2]).intersection(_MODES):
                args[at] = f"{_FLAG}=events"
            at += 2 if args[at] in takes_value else 1
        return super().parse_args(ctx, args)
