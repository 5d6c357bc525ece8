"""Only nsys itself can read its `.nsys-rep` and `.qdrep` reports."""

import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuwitness.storage.input_files import OtherFormat, Unreadable
from gpuwitness.storage.profile import Progress

_SUFFIXES = (".nsys-rep", ".qdrep")


@contextmanager
def exported(content: Path, report: Path, progress: Progress) -> Iterator[Path]:
    """A temporary export of `content`, which the user knows as `report`. Nothing is written beside either."""
    nsys = shutil.which("nsys")
    if nsys is None:
        export = report.with_suffix(".sqlite") if report.suffix in _SUFFIXES else Path(f"{report}.sqlite")
        command = shlex.join(_command("nsys", report, export))
        raise (OtherFormat if export.exists() else Unreadable)(  # in a folder, the export stands for it
            f"is an Nsight Systems report, and nsys is not on the PATH; export it with: {command}"
        )
    with tempfile.TemporaryDirectory(prefix="gpuwitness-") as folder:
        # nsys goes by the extension, and reads a leading dash as an option.
        link = Path(folder, f"report{report.suffix if report.suffix in _SUFFIXES else _SUFFIXES[0]}")
        link.symlink_to(content.resolve())
        export, log = Path(folder, "export.sqlite"), Path(folder, "log")
        status = _run(_command(nsys, link, export), log, progress)
        if status != 0 or not export.exists():
            said = " ".join(log.read_text(errors="replace").replace(str(link), str(report)).split())
            raise Unreadable(f"could not be exported by nsys (exit status {status}): {said[-400:]}")
        yield export


def _command(nsys: str, report: Path, export: Path) -> list[str]:
    return [nsys, "export", "--type", "sqlite", "-o", str(export), str(report)]


def _run(command: list[str], log: Path, progress: Progress) -> int:
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process,
    ):
        try:
            while True:
                try:
                    return process.wait(0.5)
                except subprocess.TimeoutExpired:
                    progress(None)
        finally:
            process.kill()
