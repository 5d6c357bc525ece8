"""`gpuwitness timeline`."""

import importlib
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

import click

from gpuwitness.cli._files import TIMELINES
from gpuwitness.cli._options import FILE
from gpuwitness.cli._output import say
from gpuwitness.cli._period import period_options
from gpuwitness.cli._placeholders import LITERAL_OUTPUT_OR_STDOUT
from gpuwitness.files import Output
from gpuwitness.pipelines.read.period import Moment
from gpuwitness.views.terminal import printable

_STDOUT = Path("-")
_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv"}


def _print_include_dir(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from gpuwitness.probe import include_dir

        click.echo(include_dir())
        context.exit()


@click.command("timeline")
@click.argument("files", metavar="FILE...", nargs=-1, type=FILE)
@click.option(
    "-o",
    "--output",
    required=True,
    type=LITERAL_OUTPUT_OR_STDOUT,
    metavar="OUT",
    help="Where to write; - is stdout.",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["perfetto", "jsonl", "csv"]),
    help="By default what OUT's ending says, or else perfetto.",
)
@click.option(
    "--blocks", multiple=True, type=FILE, metavar="FILE", help="Add a log of the block probe, a lane per SM."
)
@period_options
@click.option(
    "--include-dir",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_include_dir,
    help="Print the folder of the block probe's header and exit.",
)
def command(
    files: tuple[Path, ...],
    output: Path,
    format_name: str | None,
    blocks: tuple[Path, ...],
    start: Moment | None,
    end: Moment | None,
) -> None:
    """Write a timeline for Perfetto or for scripts.

    A FILE is a capture, an Nsight Systems file, a PyTorch profiler trace or a history of `serve`;
    a folder of them; or - for standard input. All land on one clock. --from and --to are read against
    the first, and hold for all.

    \b
    Examples:
      gpuwitness timeline run.gpuw -o run.pftrace
      gpuwitness timeline run.gpuw step.pt.trace.json -o run.pftrace
      gpuwitness timeline run.gpuw --blocks waves.blocks -o run.pftrace
      gpuwitness timeline run.gpuw --from 1s --to 2s -o events.csv
      gpuwitness timeline /var/lib/gpuwitness --from -5m -o recent.pftrace
    """
    if not files and not blocks:
        raise click.UsageError("Give at least one FILE, or --blocks FILE.")
    format_name = format_name or _BY_SUFFIX.get(output.suffix.lower(), "perfetto")
    destination = _destination(output, format_name, [*files, *blocks])

    from gpuwitness.pipelines.timeline.build import timeline_of
    from gpuwitness.views.progress import ProgressLine

    view = importlib.import_module(f"gpuwitness.views.timeline.{format_name}")
    with (
        ProgressLine(sys.stderr) as progress,
        timeline_of(files, blocks, progress, start, end) as timeline,
        destination as file,
    ):
        view.write(timeline.events(), file)
        file.flush()
    for note in timeline.notes():
        say(printable(note))
    if output != _STDOUT:
        advice = " Open it at https://ui.perfetto.dev." if format_name == "perfetto" else ""
        say(printable(f"Wrote {output}.{advice}"))


def _destination(output: Path, format_name: str, inputs: Iterable[Path]) -> AbstractContextManager[BinaryIO]:
    if output == _STDOUT:
        if format_name == "perfetto" and sys.stdout.isatty():
            raise click.UsageError("A Perfetto trace is binary. Write it to a file, or use --format jsonl.")
        return nullcontext(sys.stdout.buffer)
    return click.get_current_context().with_resource(Output(output, TIMELINES[format_name], inputs)).writing()
