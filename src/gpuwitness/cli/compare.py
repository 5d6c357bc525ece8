"""`gpuwitness compare`."""

import sys
from pathlib import Path

import click

from gpuwitness.cli._options import FILE, percent
from gpuwitness.cli._output import show, width
from gpuwitness.views import comparison as text
from gpuwitness.views import json

_STATUS = {"same": 0, "faster": 0, "slower": 1, "unknown": 122}


@click.command("compare")
@click.argument("base", type=FILE)
@click.argument("new", type=FILE)
@click.option(
    "--max-slowdown",
    type=percent,
    default="2%",
    metavar="PERCENT",
    help="How much slower is still the same.  [default: 2%]",
)
@click.option("--only", multiple=True, metavar="TEXT", help="Compare only what has this in its name.")
@click.option(
    "--assume",
    multiple=True,
    type=click.Choice(["alone", "same-clocks"]),
    help="Say what the files cannot: nobody else used the GPU, or its clocks were the same.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the comparison as JSON.")
def command(
    base: Path, new: Path, max_slowdown: float, only: tuple[str, ...], assume: tuple[str, ...], as_json: bool
) -> None:
    """Say whether NEW's kernels or timings are slower than BASE's.

    Each is a capture of `run --kernels`, an Nsight Systems file or a PyTorch trace; a folder of them;
    or - for standard input. Or both are saved timings. Only what nobody preempted is compared.

    \b
    Exit status:
      0  same or faster    122  unknown
      1  slower            125  a file cannot be read, or the arguments are wrong

    \b
    Examples:
      gpuwitness compare main.gpuw branch.gpuw
      gpuwitness compare main.json branch.json --max-slowdown 5% --json
      gpuwitness compare old.nsys-rep new.nsys-rep --only gemm --assume same-clocks
    """
    from gpuwitness.analysis.comparison.decide import Criteria
    from gpuwitness.pipelines.read.comparison import comparison_of
    from gpuwitness.views.progress import ProgressLine

    with ProgressLine(sys.stderr) as progress:
        comparison = comparison_of(base, new, Criteria(max_slowdown, assume), only, progress)
    if as_json:
        click.echo(json.render(comparison), nl=False)
    else:
        show(text.render(comparison, width()))
    click.get_current_context().exit(_STATUS[comparison.verdict])
