"""`gpuwitness serve`."""

import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from gpuwitness.cli._files import refuse_histories
from gpuwitness.cli._options import DURATION, FILE
from gpuwitness.cli._output import say
from gpuwitness.cli._placeholders import OUTPUT_FOLDER
from gpuwitness.cli._signals import noting_signals
from gpuwitness.units import SECOND
from gpuwitness.views.terminal import printable


def _size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])(I?B)?|B)?", text.strip().upper())):
        raise ValueError(f"{text!r} is not a size such as 500MB or 2GiB")
    number, prefix, suffix = found.groups()
    size = int(float(number) * (1000 if suffix == "B" else 1024) ** " KMGT".index(prefix or " "))
    if size < 1_000_000:
        raise ValueError("it must be at least 1MB")
    return size


@click.command("serve", context_settings={"show_default": True})
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Listen here. 0.0.0.0 is everywhere.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=9847, metavar="PORT", help="0 takes a free one."
)
@click.option("--per-process", is_flag=True, help="Add series for each pid.")
@click.option("--commands", is_flag=True, help="Add the name of the program as a label.")
@click.option(
    "--max-workloads",
    type=click.IntRange(1),
    default=1000,
    metavar="N",
    help="Further ones are added up in one series.",
)
@click.option("--expire", type=DURATION, default="15m", help="Drop a workload that has been gone this long.")
@click.option("--history", type=OUTPUT_FOLDER, metavar="DIR", help="Keep rolling captures for `report DIR`.")
@click.option(
    "--history-size",
    type=_size,
    metavar="SIZE",
    help="Keep no more than this.  [default: as before, or 4GiB]",
)
@click.option("--history-age", type=DURATION, help="Keep it for this long.  [default: as before, or 7d]")
@click.option("--history-shared", is_flag=True, help="Let the files' group read them.")
@click.option("--replay", type=FILE, metavar="CAPTURE", help="Play a capture, then keep its last figures.")
@click.option("--speed", type=click.FloatRange(0, min_open=True), metavar="FACTOR", help="Play it faster.")
def command(history: Path | None, replay: Path | None, speed: float | None, **options: Any) -> None:
    """Serve GPU time to Prometheus, and keep a history.

    \b
    Examples:
      sudo gpuwitness serve --history /var/lib/gpuwitness
      curl localhost:9847/metrics
      sudo gpuwitness report /var/lib/gpuwitness --from 03:00 --to 03:10 --by user
    """
    from gpuwitness.cli._service import Service
    from gpuwitness.storage.history.limits import GivenLimits
    from gpuwitness.storage.history.writer import HistoryWriter
    from gpuwitness.views.prometheus.counters import Detail
    from gpuwitness.views.prometheus.exporter import Exporter
    from gpuwitness.views.prometheus.server import Server

    _check(options)
    refuse_histories(replay)
    detail = Detail(options["per_process"], options["commands"], options["max_workloads"], options["expire"])
    with ExitStack() as stack:
        signals, writer = stack.enter_context(noting_signals()), None
        if history:
            limits = GivenLimits(options["history_size"], options["history_age"])
            writer = HistoryWriter(history, limits, _tell, options["history_shared"])
            stack.callback(writer.close)
        exporter = Exporter(detail, writer, is_replay=replay is not None)
        server = stack.enter_context(Server(options["host"], options["port"], exporter))
        service = Service(server, lambda: bool(signals), _tell)
        if replay:
            service.replay(replay, speed or 1, ended=writer.close if writer else lambda: None)
        else:
            service.observe()


def _check(options: dict[str, Any]) -> None:
    context = click.get_current_context()
    needs = dict.fromkeys(("history_size", "history_age", "history_shared"), "history") | {"speed": "replay"}
    for name, needed in needs.items():
        is_given = context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        if is_given and not context.params[needed]:
            raise click.UsageError(f"--{name.replace('_', '-')} needs --{needed}")
    history, replay = context.params["history"], context.params["replay"]
    if history and replay and os.path.dirname(os.path.realpath(replay)) == os.path.realpath(history):
        raise click.UsageError("--replay names a file in --history, which could be removed or counted twice")
    for name in ("expire", "history_age"):
        if options[name] is not None and options[name] < SECOND:
            raise click.BadParameter("it must be at least 1s", param_hint=f"--{name.replace('_', '-')}")


def _tell(news: str) -> None:
    say(f"gpuwitness: {printable(news)}")
