"""`gpuwitness doctor`."""

import io
import sys
from pathlib import Path

import click
import msgspec

from gpuwitness.cli._files import BUNDLE
from gpuwitness.cli._options import FILE
from gpuwitness.cli._output import say, show, width
from gpuwitness.cli._placeholders import LITERAL_OUTPUT
from gpuwitness.doctor.findings import Diagnosis
from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import Output
from gpuwitness.units import format_bytes
from gpuwitness.views import doctor
from gpuwitness.views.json import harmless
from gpuwitness.views.terminal import printable

_MOST_BYTES = 16 << 20


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option(
    "--explain", type=FILE, metavar="FILE|-", help="Explain a tool's output or a bundle, not this machine."
)
@click.option(
    "--bundle",
    type=LITERAL_OUTPUT,
    metavar="FILE",
    help="Also save the readings, without user and host names.",
)
def command(as_json: bool, explain: Path | None, bundle: Path | None) -> int:
    """Say what this machine can show, why not, and the fix.

    It only reads. The exit status is 1 if something failed. --explain knows errors of the driver, CUDA,
    Docker, nvidia-smi, and NVIDIA's profilers and debuggers.

    The Jetson and WSL2 backends have never been run on real hardware by this project.

    \b
    Examples:
      gpuwitness doctor
      compute-sanitizer ./app 2>&1 | gpuwitness doctor --explain -
      gpuwitness doctor --bundle doctor.json
    """
    if explain and bundle:
        raise click.UsageError("--bundle saves this machine's readings, which --explain does not take")
    diagnosis = _explain(explain) if explain else _examine(bundle)
    if as_json:
        click.echo(harmless(msgspec.json.format(msgspec.json.encode(diagnosis))))
    else:
        show(doctor.render(diagnosis, width()))
    return 1 if diagnosis.has_failed else 0


def _examine(path: Path | None) -> Diagnosis:
    from gpuwitness.doctor import bundle
    from gpuwitness.doctor.checks import diagnose
    from gpuwitness.doctor.gather import ask_sources, gather
    from gpuwitness.doctor.system import System

    output = path and click.get_current_context().with_resource(Output(path, BUNDLE))
    readings = gather(System(), ask_sources)
    if output:
        output.write(bundle.pack(readings, bundle.local_names()))
        say(f"The readings are in {printable(str(path))}. Look through it before you share it.")
    return diagnose(readings)


def _explain(path: Path) -> Diagnosis:
    from gpuwitness.doctor.explain import explain
    from gpuwitness.doctor.formats import decode

    name = "the input" if str(path) == "-" else str(path)
    if not (text := decode(_read(path, name))).strip():
        raise GpuwitnessError(f"{name} is empty; in a pipe, add 2>&1 to pass errors on")
    diagnosis = explain(text)
    if not diagnosis.findings:
        raise GpuwitnessError(f"nothing in {name} is known to us; run `gpuwitness doctor` where it happened")
    return diagnosis


def _read(path: Path, name: str) -> bytes:
    from gpuwitness.storage.input_files import decompressed, explained

    if str(path) == "-" and sys.stdin is None:
        return b""
    if str(path) == "-" and sys.stdin.isatty():
        say("Paste the output, then press Enter and Ctrl-D.")
    with explained(path), click.open_file(str(path), "rb") as file:
        data = decompressed(io.BytesIO(file.read(_MOST_BYTES + 1))).read(_MOST_BYTES + 1)
    if len(data) > _MOST_BYTES:
        raise GpuwitnessError(f"{name} is over {format_bytes(_MOST_BYTES)}; pass the part with the error")
    return data
