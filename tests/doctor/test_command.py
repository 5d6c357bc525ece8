"""`gpuwitness doctor`, as a user runs it."""

import json
import re
import subprocess
import sys

import click
import pytest

from fakes import machines, paths
from gpuwitness.doctor.checks import diagnose
from gpuwitness.views.doctor import render

ROOT = paths.ROOT


def doctor(*arguments, stdin=b""):
    command = [sys.executable, "-m", "gpuwitness", "doctor", *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=120)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


def test_this_machine_and_its_bundle_fare_alike(tmp_path):
    status, output, _ = doctor("--json", "--bundle", tmp_path / "é #1.json")
    findings = [(each["check"], each["status"]) for each in json.loads(output)["findings"]]
    assert {"gpu", "trace"} & dict(findings).keys()
    assert status == any(each == "failed" for _, each in findings)
    _, output, _ = doctor("--json", "--explain", tmp_path / "é #1.json")
    assert [(each["check"], each["status"]) for each in json.loads(output)["findings"]] == findings


def test_a_pipe_from_windows():
    error = "Error: get_elf_image(0): Failed to read the ELF image handle\r\n"
    status, output, _ = doctor("--explain", "-", stdin=error.encode("utf-16-le"))
    assert status == 1
    assert "wsl --update" in map(str.strip, output.splitlines())


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (("--explain", "absent.txt"), b"", "cannot read absent.txt: No such file"),
        (("--explain", "-"), b"\n", "is empty"),
        (("--explain", "-"), bytes(range(256)), "nothing in the input is known"),
        (("--explain", "/dev/zero"), b"", "is over 16 MiB"),
        (("--bundle", "absent/doctor.json"), b"", "there is no directory"),
    ],
    ids=["absent", "empty", "binary", "endless", "unwritable"],
)
def test_bad_input_gets_one_line(arguments, stdin, words):
    status, output, errors = doctor(*arguments, stdin=stdin)
    assert (status, output, errors.count("\n")) == (1, "", 1)
    assert words in errors


@pytest.mark.parametrize("width", [40, 100])
def test_text_fits_but_commands_stay_whole_and_nothing_acts_on_the_terminal(width):
    machine = machines.wsl()
    machine.programs |= {"adapters": "\x1b[2J", machines.query(machines.fixes.DEBUGGER_KEY): ""}
    diagnosis = diagnose(machine.readings())
    text = render(diagnosis, width)
    assert "\x1b[2J" not in text
    commands = {command for each in diagnosis.findings for command in each.commands}
    lines = click.unstyle(text).split("\n\n")[1].splitlines()
    assert commands <= set(map(str.strip, lines))
    assert all(len(line) <= width or line.strip() in commands or " " not in line.strip() for line in lines)


def test_the_manual_lists_every_check():
    source = "".join(path.read_text() for path in (ROOT / "src/gpuwitness/doctor").rglob("*.py"))
    checks = set(re.findall(r'(?:finding|Symptom)\(\s*"(\w+)"', source))
    listed = set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/doctor.md").read_text(), re.MULTILINE))
    assert len(checks) > 20
    assert checks <= listed
