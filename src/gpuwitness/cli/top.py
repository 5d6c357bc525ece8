"""`gpuwitness top`."""

import os
import shutil
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from gpuwitness.cli._files import refuse_histories
from gpuwitness.cli._options import DURATION, FILE, arguments_option
from gpuwitness.cli._output import show
from gpuwitness.pipelines.monitor import sources
from gpuwitness.units import SECOND

if TYPE_CHECKING:
    from gpuwitness.pipelines.monitor.feeds import Feed


@click.command("top")
@click.option(
    "-i",
    "--interval",
    "interval_ns",
    type=DURATION,
    help="The time between updates, from 0.2s.  [default: 1s, and 0.2s for one live table]",
)
@click.option("--gpu", "gpus", multiple=True, metavar="INDEX|UUID", help="Show this GPU, not all of them.")
@click.option("--once", is_flag=True, help="Print one interval and exit.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, for each interval.")
@click.option("--replay", type=FILE, metavar="CAPTURE", help="Play a capture.")
@click.option(
    "--speed",
    type=click.FloatRange(0, min_open=True),
    metavar="FACTOR",
    help="Play it this many times as fast.",
)
@click.option("--ascii", "ascii_only", is_flag=True, help="Draw with ASCII characters only.")
@arguments_option
def command(
    interval_ns: int | None,
    gpus: tuple[str, ...],
    once: bool,
    as_json: bool,
    replay: Path | None,
    speed: float | None,
    ascii_only: bool,
    arguments: bool,
) -> int:
    """Show each process's load on the GPUs, live.

    If the output is not a terminal, it prints one plain table.

    \b
    Examples:
      gpuwitness top
      gpuwitness top --json --interval 5s
      gpuwitness top --replay night.gpuw --speed 60
    """
    is_app = not (once or as_json) and _is_a_screen()
    once = once or not (is_app or as_json)
    if interval_ns is None:
        interval_ns = sources.SHORTEST_NS if once and not replay else SECOND
    if interval_ns < sources.SHORTEST_NS:
        raise click.BadParameter("the driver samples its load only every 0.2s", param_hint="--interval")
    if speed and not replay:
        raise click.UsageError("--speed needs --replay")
    if replay:
        feed = _replay(replay, interval_ns, gpus, speed or (1 if is_app else None))
    else:
        feed = _live(interval_ns, gpus, once, shows_energy=as_json)
    feed = feed if arguments else _without_others_arguments(feed)
    with closing(feed):
        next(feed)
        if is_app:
            _run_app(feed, replay is not None, interval_ns, ascii_only)
        elif as_json:
            from gpuwitness.views.json import harmless

            for snapshot in islice(filter(None, feed), 1 if once else None):
                click.echo(harmless(msgspec.json.encode(snapshot)))
        else:
            _print_table(feed, ascii_only)
    return 0


def _replay(path: Path, interval_ns: int, gpus: tuple[str, ...], speed: float | None) -> "Feed":
    from gpuwitness.pipelines.monitor import feeds
    from gpuwitness.pipelines.monitor.snapshots import Snapshotter

    refuse_histories(path)
    return feeds.replay(path, Snapshotter(interval_ns, gpus), speed)


def _live(interval_ns: int, gpus: tuple[str, ...], once: bool, shows_energy: bool) -> "Feed":
    observer = sources.start(interval_ns, shows_energy)
    from gpuwitness.pipelines.monitor import feeds
    from gpuwitness.pipelines.monitor.snapshots import Snapshotter

    return (feeds.once if once else feeds.live)(observer, Snapshotter(interval_ns, gpus))


def _without_others_arguments(feed: "Feed") -> "Feed":
    from gpuwitness.report.arguments import without_others_arguments

    with closing(feed):
        for snapshot in feed:
            yield snapshot and without_others_arguments(snapshot)


def _is_a_screen() -> bool:
    return os.isatty(0) and sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


def _run_app(feed: "Feed", is_replay: bool, interval_ns: int, ascii_only: bool) -> None:
    from gpuwitness.views.top import screen
    from gpuwitness.views.top.app import Top
    from gpuwitness.views.top.look import Look

    screen.show(Top(feed, Look.of_terminal(ascii_only), is_replay, interval_ns))


def _print_table(feed: "Feed", ascii_only: bool) -> None:
    from gpuwitness.views import loads
    from gpuwitness.views.terminal import for_encoding

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    table = loads.render(next(filter(None, feed)), width)
    show(for_encoding(table, "ascii") if ascii_only else table)
