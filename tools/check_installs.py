#!/usr/bin/env python3
"""Builds the wheel and the sdist, installs gpuwitness in each way that a user may, and tries it there.

    python tools/check_installs.py [--uv PROGRAM] [--way WAY]... [--wheel FILE] [PYTHON]...

It checks the last commit, in a temporary folder. It needs git, a C compiler and the package index.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import click

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from tools.arm_wheels import required

WAYS = ("wheel", "sdist", "git", "no-compiler", "lower-bounds")
PACKAGE = "src/gpuwitness/"
LIBRARY = "sources/kernels/libgpuwitness_kernels.so"
NOT_IN_SDIST = ".ci/"

_FIND = "import gpuwitness; print(gpuwitness.__path__[0])"
_LOAD_LIBRARY = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).InitializeInjection"
_IMPORT_ALL = """
import gpuwitness, importlib, pkgutil
for module in pkgutil.walk_packages(gpuwitness.__path__, "gpuwitness."):
    if not {"__main__", "libgpuwitness_kernels", "pytest_plugin"} & set(module.name.split(".")):
        importlib.import_module(module.name)
"""


class Failure(click.ClickException):
    """What is wrong with a build or an installation."""


def call(*line: str | Path, cwd: Path, statuses: tuple[int, ...] = (0,), **changes: str) -> str:
    """Its stdout. Nothing leads it to the checkout."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CC")}
    try:
        done = subprocess.run(line, cwd=cwd, env=environment | changes, capture_output=True, text=True)
    except OSError as error:
        raise Failure(f"cannot run {line[0]}: {error.strerror}") from error
    if done.returncode not in statuses:
        raise Failure(f"{' '.join(map(str, line))} ended with {done.returncode}:\n{done.stderr.strip()}")
    return done.stdout


def expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def expect_files(what: str, found: Iterable[str], wanted: Iterable[str]) -> None:
    found, wanted = set(found), set(wanted)
    expect(wanted <= found, f"{what} lacks {', '.join(sorted(wanted - found))}")
    expect(found <= wanted, f"{what} should not hold {', '.join(sorted(found - wanted))}")


class Environment:
    """A fresh virtual environment, in a folder that is also where its commands run."""

    def __init__(self, folder: Path, python: str, uv: str | None) -> None:
        folder.mkdir()
        self.folder, self.bin, self._uv = folder, folder / "venv" / "bin", uv
        self.python = self.bin / "python"
        call(python, "-m", "venv", *(["--without-pip"] if uv else []), "venv", cwd=folder)

    def install(self, *requirements: str | Path, **changes: str) -> None:
        pip = [self._uv, "pip"] if self._uv else [self.python, "-m", "pip"]
        target = ["--python", self.python] if self._uv else ["--no-compile"]
        call(*pip, "install", "--quiet", *target, *requirements, cwd=self.folder, **changes)

    def run(self, program: str, *arguments: str | Path, statuses: tuple[int, ...] = (0,)) -> str:
        return call(self.bin / program, *arguments, cwd=self.folder, statuses=statuses)


class Release(NamedTuple):
    clone: Path
    tracked: list[str]
    wheel: Path
    sdist: Path


def build(folder: Path, uv: str | None) -> Release:
    """As a release is built: the wheel from the sdist, in a checkout that has been worked in."""
    call("git", "clone", "--quiet", ROOT, clone := folder / "clone", cwd=folder)
    tracked = call("git", "ls-files", cwd=clone).splitlines()
    for litter in ("run.gpuw", PACKAGE + LIBRARY):
        (clone / litter).touch()
    builder = Environment(folder / "builder", sys.executable, uv)
    builder.install("build")
    call(builder.python, "-m", "build", "--outdir", folder, cwd=clone, GPUWITNESS_REQUIRE_KERNELS="1")
    return Release(clone, tracked, *folder.glob("*.whl"), *folder.glob("*.tar.gz"))


def check_sdist(release: Release) -> None:
    with tarfile.open(release.sdist) as archive:
        found = [member.name.partition("/")[2] for member in archive if member.isfile()]
    wanted = [name for name in release.tracked if not name.startswith(NOT_IN_SDIST)]
    expect_files("the sdist", found, [*wanted, "PKG-INFO"])


def install(way: str, release: Release, environment: Environment) -> None:
    sdist = shutil.copy(release.sdist, environment.folder)  # installers cache what they built, by its path
    match way:
        case "wheel":
            environment.install(release.wheel)
        case "sdist":
            environment.install(sdist)
        case "git":
            environment.install(f"git+{release.clone.as_uri()}")
        case "no-compiler":
            environment.install(sdist, PATH=str(environment.bin))
        case "lower-bounds":
            environment.install(release.wheel, *(each.replace(">=", "==") for each in required()))


def check_package(environment: Environment, tracked: list[str], has_library: bool) -> None:
    """Much of the data is read only on a GPU or under WSL2, so no command would miss it here."""
    package = Path(environment.run("python", "-c", _FIND).strip())
    expect(package.is_relative_to(environment.folder), f"gpuwitness came from {package}")
    found = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    wanted = [name.removeprefix(PACKAGE) for name in tracked if name.startswith(PACKAGE)]
    wanted += [LIBRARY] if has_library else []
    expect_files("the package", (str(path.relative_to(package)) for path in found), wanted)
    environment.run("python", "-c", _IMPORT_ALL)
    if has_library:
        environment.run("python", "-c", _LOAD_LIBRARY, package / LIBRARY)


def check_commands(environment: Environment) -> None:
    def gpuwitness(line: str, statuses: tuple[int, ...] = (0,)) -> str:
        return environment.run("gpuwitness", *line.split(), statuses=statuses)

    def written(name: str) -> bytes:
        return (environment.folder / name).read_bytes()

    gpuwitness("demo")
    expect("contended" in gpuwitness("demo --replay -o demo.gpuw").lower(), "demo caught no intruder")
    gpuwitness("report demo.gpuw --html demo.html")
    expect(b"<script" in written("demo.html"), "the page has no script")
    gpuwitness("timeline demo.gpuw -o demo.pftrace")
    expect(b"NVIDIA H100" in written("demo.pftrace"), "the timeline names no GPU")
    header = Path(gpuwitness("timeline --include-dir").strip(), "gpuwitness_probe.cuh")
    expect(header.is_file(), f"there is no {header}")
    expect("H100" in gpuwitness("top --replay demo.gpuw --once"), "top shows no GPU")
    # Without a GPU the doctor ends with 1, as a crash does, so go by what it prints.
    expect('"findings"' in gpuwitness("doctor --json", (0, 1)), "doctor gave no findings")
    expect("_GPUWITNESS_COMPLETE" in gpuwitness("completion bash"), "there is no completion")
    gpuwitness("run --no-fail --kernels --json run.json -- true")
    expect(json.loads(written("run.json"))["job"]["status"] == 0, "run did not see its job end")


def try_way(way: str, release: Release, folder: Path, python: str, uv: str | None) -> bool:
    try:
        environment = Environment(folder, python, uv)
        install(way, release, environment)
        check_package(environment, release.tracked, has_library=way != "no-compiler")
        check_commands(environment)
    except Failure as failure:
        click.echo(f"  {way}: FAILED: {failure.message}")
        return False
    finally:
        shutil.rmtree(folder)
    click.echo(f"  {way}: ok")
    return True


def _program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise click.UsageError(f"there is no program {name}")
    return os.path.abspath(path)


@click.command(help=__doc__.partition("\n")[0])
@click.option("--uv", type=_program, metavar="PROGRAM", help="Install with this uv, not with pip.")
@click.option("--way", "ways", type=click.Choice(WAYS), multiple=True, default=WAYS, help="By default all.")
@click.option("--wheel", type=click.Path(exists=True, resolve_path=True), help="Try this one, of a release.")
@click.argument("pythons", nargs=-1, type=_program, metavar="[PYTHON]...")
def main(uv: str | None, ways: tuple[str, ...], wheel: str | None, pythons: tuple[str, ...]) -> None:
    passed = []
    with tempfile.TemporaryDirectory() as name:
        release = build(folder := Path(name).resolve(), uv)
        release = release._replace(wheel=Path(wheel or release.wheel))
        check_sdist(release)
        for path in (release.sdist, release.wheel):
            click.echo(f"{path.name}: {path.stat().st_size >> 10:,} KiB")
        for number, python in enumerate(pythons or [sys.executable]):
            click.echo(version := call(python, "--version", cwd=folder).strip())
            for way in ways:
                if way == "lower-bounds" and not version.startswith("Python 3.10."):
                    click.echo(f"  {way}: skipped, since the oldest releases are for Python 3.10")
                else:
                    passed.append(try_way(way, release, folder / f"{number}-{way}", python, uv))
    expect(passed, "nothing was tried")
    expect(all(passed), f"{passed.count(False)} of {len(passed)} installations failed")


if __name__ == "__main__":
    main()
