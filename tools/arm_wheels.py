#!/usr/bin/env python3
"""Checks that everything we require installs on JetPack 4 without a compiler: aarch64 with glibc 2.27.

    python tools/arm_wheels.py [--python 3.10]... [REQUIREMENT]...

It asks the package index through pip, and installs nothing. REQUIREMENTs are checked along with our own.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import click
from packaging.requirements import Requirement

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"


def required() -> list[str]:
    """Python 3.10 has no TOML reader."""
    block = re.search(r"^dependencies = \[\n(.*?)^\]", PYPROJECT.read_text(), re.DOTALL | re.MULTILINE)
    return re.findall(r'^\s*"(.+)",', block[1], re.MULTILINE)


def ask_pip(requirements: list[str], python: str, glibc: int) -> list[dict]:
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    with tempfile.TemporaryDirectory() as target:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--report=-"]
        command += ["--ignore-installed", "--only-binary=:all:", f"--target={target}"]
        command += [f"--python-version={python}", *(f"--platform={each}_aarch64" for each in platforms)]
        if tuple(map(int, python.split("."))) > sys.version_info:
            # An older pip would hold Requires-Python against our own Python, and pass over the newest.
            command.append("--ignore-requires-python")
        done = subprocess.run([*command, *requirements], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"Python {python}, glibc 2.{glibc}: {done.stderr.strip()}")
    return json.loads(done.stdout)["install"]


def resolve(requirements: list[str], python: str, glibc: int) -> dict[str, str]:
    """Wheels by package. pip judges markers by the Python that it runs in, so we add what it leaves out."""
    board = {"python_version": python, "python_full_version": f"{python}.0", "platform_machine": "aarch64"}
    while True:
        found = ask_pip(requirements, python, glibc)
        needs = (Requirement(text) for each in found for text in each["metadata"].get("requires_dist", []))
        left_out = {
            f"{need.name}{need.specifier}"
            for need in needs
            if need.marker and need.marker.evaluate(board | {"extra": ""})
        }
        if left_out <= set(requirements):
            return {
                each["metadata"]["name"]: each["download_info"]["url"].rpartition("/")[2] for each in found
            }
        requirements = sorted({*requirements, *left_out})


@click.command(help=__doc__.partition("\n")[0])
@click.option("--python", "pythons", multiple=True, default=["3.10", "3.15"], show_default=True)
@click.argument("further", nargs=-1, metavar="[REQUIREMENT]...")
def main(pythons: tuple[str, ...], further: tuple[str, ...]) -> None:
    for python in pythons:
        fitting, newest = (resolve([*required(), *further], python, glibc) for glibc in (27, 39))
        click.echo(f"Python {python}: all {len(fitting)} packages have a wheel")
        for name, wheel in sorted(fitting.items()):
            # Unless it is told to take only wheels, an installer would try to compile the newer release.
            is_behind = newest.get(name, wheel).split("-")[1] != wheel.split("-")[1]
            click.echo(f"  {wheel}" + f"\n    the newest needs a later glibc: {newest.get(name)}" * is_behind)


if __name__ == "__main__":
    main()
