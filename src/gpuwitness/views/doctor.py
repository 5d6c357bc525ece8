"""A diagnosis as a list that reads at a glance, with commands on lines of their own for copying."""

import textwrap
from collections import Counter
from collections.abc import Iterator

import click

from gpuwitness.doctor.findings import Diagnosis, Finding, Machine
from gpuwitness.views.terminal import printable

_PLATFORMS = {"linux": "Linux", "wsl1": "WSL1", "wsl2": "WSL2", "jetson": "Jetson"}
_COLOURS = {"failed": "red", "limited": "yellow", "unknown": "yellow", "ok": "green", "note": None}
_TITLES = {"nvidia_smi": "nvidia-smi"}
_STATUS_WIDTH = max(map(len, _COLOURS))
_NARROWEST_TEXT = 45


def render(diagnosis: Diagnosis, width: int = 100) -> str:
    """With colour codes, which `click.echo` removes where they are not wanted."""
    machine, findings = diagnosis.machine, diagnosis.findings
    title_width = max((len(each.check) for each in findings), default=0)
    lines = [line for each in findings for line in _finding(each, machine, title_width, width)]
    if machine:
        lines = [*_machine(machine), "", *lines, "", _tally(findings)]
    return "\n".join(lines)


def _machine(machine: Machine) -> Iterator[str]:
    container = f", in a container ({machine.container})" if machine.container else ""
    yield click.style(printable(f"{_PLATFORMS[machine.platform]} {machine.kernel}{container}"), bold=True)
    for gpu in machine.gpus:
        number = "" if gpu.index is None else f" {gpu.index}"
        driver = f", driver {gpu.driver}" if gpu.driver else ""
        yield printable(f"GPU{number}: {gpu.name or 'unnamed'} ({gpu.uuid}){driver}")


def _finding(finding: Finding, machine: Machine | None, title_width: int, width: int) -> Iterator[str]:
    status = click.style(finding.status.ljust(_STATUS_WIDTH), fg=_COLOURS[finding.status])
    title = _TITLES.get(finding.check, finding.check.replace("_", " "))
    margin = _STATUS_WIDTH + title_width + 4
    is_narrow = width - margin < _NARROWEST_TEXT
    margin = 2 if is_narrow else margin
    paragraphs = [_scope(finding, machine) + finding.message, finding.remedy and f"Fix: {finding.remedy}"]
    lines = [line for text in paragraphs if text for line in _wrap(text, width - margin)]
    lines += [click.style(f"  {printable(command)}", bold=True) for command in finding.commands]
    yield f"{status}  {title}" if is_narrow else f"{status}  {title.ljust(title_width)}  {lines.pop(0)}"
    yield from (" " * margin + line for line in lines)


def _scope(finding: Finding, machine: Machine | None) -> str:
    """Names the GPUs, unless the finding holds for all."""
    if not machine or len(finding.gpus) in (0, len(machine.gpus)):
        return ""
    names = (g.uuid if g.index is None else str(g.index) for g in machine.gpus if g.uuid in finding.gpus)
    return f"GPU {', '.join(names)}: "


def _wrap(text: str, width: int) -> list[str]:
    one_line = printable(text.replace("\n", " "))
    return textwrap.wrap(one_line, width, break_long_words=False, break_on_hyphens=False)


def _tally(findings: list[Finding]) -> str:
    counts = Counter[str](each.status for each in findings)
    shown = (status for status in _COLOURS if counts[status] and status != "note")
    return ", ".join(f"{counts[status]} {status}" for status in shown)
