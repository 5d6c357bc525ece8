"""Findings from pasted text. It may come from any machine, so this one is not consulted."""

from collections.abc import Iterator

from gpuwitness.doctor import bundle, formats, known_errors
from gpuwitness.doctor.checks import diagnose, jetson, linux, windows
from gpuwitness.doctor.findings import Diagnosis, Finding, finding


def explain(text: str) -> Diagnosis:
    """Errors first, then what the versions and settings among them say, then the findings of a bundle."""
    readings, text = bundle.extract(text)
    bundled = diagnose(readings) if readings else Diagnosis(1, None, [])
    findings = [*known_errors.recognise(text), *_facts(text), *bundled.findings]
    return Diagnosis(1, bundled.machine, list(dict.fromkeys(findings)))


def _facts(text: str) -> Iterator[Finding]:
    versions, running = formats.wsl_versions(text), formats.wsl_kernels(text)
    for kernel in running or ([versions.kernel] if versions else []):
        yield windows.kernel(kernel, versions)
    if versions:
        yield windows.release(versions)
    if table := formats.smi(text):
        yield from [jetson.smi_table()] if "(nvgpu)" in text else _table(table, versions)
    if formats.lacks_process_memory(text):
        message = "It lists a process without its memory, which the driver cannot tell under Windows or WSL2."
        yield finding("process_lists", "note", message)
    if (is_enabled := formats.interop_is_enabled(text)) is not None:
        yield windows.interop(is_enabled)
    yield from windows.registry(formats.dwords(text))
    yield from windows.running_distros(formats.distros(text))
    if release := formats.l4t_release(text):
        yield jetson.board(None, release)


def _table(table: formats.Smi, versions: formats.WslVersions | None) -> Iterator[Finding]:
    if table.is_from_wsl or table.is_tcc:
        yield from windows.driver(table, versions)
    else:
        yield from linux.smi_table(table)
