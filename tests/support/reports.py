"""The way from files to what `gpuwitness report` prints."""

import json

import pytest
from click.testing import CliRunner

from fakes import paths
from gpuwitness.cli.report import command


def printed(*arguments):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def reported(*arguments):
    return json.loads(printed("--json", *arguments))


def row_of(report, pid=100):
    (row,) = (row for gpu in report["gpus"] for row in gpu["processes"] if row["pid"] == pid)
    return row


def codes(reasons):
    return {reason["code"] for reason in reasons}


SAMPLES = paths.SAMPLES


def sample(name):
    if not (SAMPLES / name).exists():
        pytest.skip(f"{SAMPLES / name} is absent")
    return SAMPLES / name
