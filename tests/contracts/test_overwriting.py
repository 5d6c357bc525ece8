"""Every output option against every kind of existing file. The files of other programs are synthetic."""

import gzip
import os
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import gpuwitness
from fakes import live
from gpuwitness.cli import _placeholders, cli
from gpuwitness.cli.demo import RECORDING
from gpuwitness.errors import GpuwitnessError
from gpuwitness.sources.jetson import dump

OUTPUTS = {
    "run -o OUT -- touch ran": "capture",
    "run --json OUT -- touch ran": "report",
    "run --html OUT -- touch ran": "page",
    "record -o OUT --duration 1ms": "capture",
    "demo -o OUT --replay": "capture",
    "report --html OUT IN": "page",
    "timeline -o OUT --format perfetto IN": "perfetto",
    "timeline -o OUT --format jsonl IN": "jsonl",
    "timeline -o OUT --format csv IN": "csv",
    "doctor --bundle OUT": "bundle",
    "selftest --bundle OUT": "self-test's bundle",
    "gpuwitness.run": "capture",
    "gpuwitness.watch": "capture",
}
FOREIGN = {
    "script": b"#!/bin/sh\nexec python3 train.py\n",
    "newline": b"\n",
    "JSON": b'{\n  "schema": 1,\n  "results": []\n}\n',
    "JSON Lines": b'{"kind":"step","loss":0.5}\n',
    "CSV": b"kind,start_ns,duration_ns\nstep,1,2\n",
    "HTML": b"<!doctype html>\n<title>My notes on gpuwitness</title>\n",
    "PyTorch trace": gzip.compress(b'{"schemaVersion": 1, "traceEvents": []}'),
    "Perfetto trace": b"\x0a\x06\x40\x01\x50\x01\x68\x01",
    "compressed capture": gzip.compress(RECORDING.read_bytes()),
}


def write(line, out):
    """Raises if the output is refused."""
    if line == "gpuwitness.run":
        gpuwitness.run(["touch", "ran"], output=out)
    elif line == "gpuwitness.watch":
        with gpuwitness.watch(output=out):
            Path("ran").touch()
    else:
        words = [str({"OUT": out, "IN": RECORDING}.get(word, word)) for word in line.split()]
        CliRunner().invoke(cli, words, catch_exceptions=False, standalone_mode=False)


def stand_in(patch, folder):
    live.install(patch.setattr)
    patch.setenv("SYNTHETIC_GPU", str(folder))
    patch.setenv("XDG_STATE_HOME", f"{folder}-state")
    patch.chdir(folder)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    stand_in(monkeypatch, tmp_path)


@pytest.fixture(scope="module")
def existing(tmp_path_factory):
    """The content of each kind of file. Ours are as the commands write them."""
    with pytest.MonkeyPatch.context() as patch:
        stand_in(patch, tmp_path_factory.mktemp("existing"))
        for kind, line in {kind: line for line, kind in OUTPUTS.items()}.items():
            write(line, kind)
        with closing(sqlite3.connect("Nsight Systems export")) as db:
            db.execute("CREATE TABLE StringIds (id, value)")
        return FOREIGN | {
            name: Path(name).read_bytes() for name in (*OUTPUTS.values(), "Nsight Systems export")
        }


def test_no_output_option_is_missing_here():
    outputs = (_placeholders.OUTPUT, _placeholders.LITERAL_OUTPUT, _placeholders.LITERAL_OUTPUT_OR_STDOUT)
    options = {
        (name, option.opts[0])
        for name in cli.list_commands(None)
        for option in cli.get_command(None, name).params
        if option.type in outputs
    }
    assert options == {tuple(line.split()[:2]) for line in OUTPUTS if " " in line}


@pytest.mark.parametrize("line", OUTPUTS)
def test_a_file_of_another_kind_is_refused_before_the_work(existing, line):
    os.symlink("out", "link")
    for kind, content in existing.items():
        for name in ("out", "link") if kind != OUTPUTS[line] else ():
            Path("out").write_bytes(content)
            with pytest.raises(GpuwitnessError, match=f"{name} exists and is not a"):
                write(line, name)
            assert (Path("out").read_bytes(), sorted(os.listdir())) == (content, ["link", "out"]), kind


@pytest.mark.parametrize("line", OUTPUTS)
@pytest.mark.parametrize("is_empty", [False, True], ids=["its own kind", "empty"])
def test_an_empty_file_or_an_earlier_output_is_replaced_and_keeps_its_mode(existing, line, is_empty):
    (out := Path("out")).write_bytes(b"" if is_empty else existing[OUTPUTS[line]])
    out.chmod(0o640)
    os.link(out, "earlier")
    write(line, out)
    assert not out.samefile("earlier") and out.stat().st_size and stat.S_IMODE(out.stat().st_mode) == 0o640
    assert set(os.listdir()) <= {"earlier", "out", "ran"}


@pytest.mark.parametrize("line", OUTPUTS)
def test_a_folder_is_refused(line):
    os.mkdir("folder")
    with pytest.raises(GpuwitnessError, match="it is a directory"):
        write(line, "folder")
    with pytest.raises((click.BadParameter, ValueError), match="not the name of a file"):
        write(line, "new/")
    assert os.listdir() == ["folder"]


@pytest.mark.parametrize("line", [line for line in OUTPUTS if " " in line])
@pytest.mark.parametrize("name", ["--", "--strict"])
def test_a_forgotten_name_is_refused(line, name):
    with pytest.raises(click.BadParameter, match="it needs a file's name"):
        write(line, name)
    assert not os.listdir()


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("run -o OUT -- cat OUT", "capture"),
        ("run --json OUT -- compare --baseline=out", "report"),
        ("run --html OUT -- cat ./out", "page"),
        ("report --html OUT IN OUT", "page"),
        ("timeline -o OUT --format csv IN OUT", "csv"),
    ],
)
def test_an_input_is_refused_even_if_it_is_of_the_same_kind(existing, line, kind):
    Path("out").write_bytes(existing[kind])
    with pytest.raises(GpuwitnessError, match="it is one of the inputs"):
        write(line, "out")
    assert Path("out").read_bytes() == existing[kind]


@pytest.mark.parametrize("option", ["--json", "--html"])
def test_a_file_that_the_job_writes_under_the_same_name_stays(option):
    result = CliRunner().invoke(
        cli, ["run", "--no-fail", option, "out", "--", "sh", "-c", "echo 42 >out"], standalone_mode=False
    )
    assert (result.return_value, Path("out").read_text()) == (125, "42\n")


def test_a_history_and_a_jetson_dump_replace_no_file(existing):
    for content in existing.values():
        Path("out").write_bytes(content)
        with pytest.raises(GpuwitnessError, match="it is not a directory"):
            write("serve --history OUT", "out")
        assert "exists and is not" in str(CliRunner().invoke(dump.main, ["out"]).exception)
        assert Path("out").read_bytes() == content


def test_two_writers_cannot_have_one_output():
    with (
        gpuwitness.watch(output="out"),
        pytest.raises(GpuwitnessError, match="another gpuwitness is writing"),
    ):
        write("run -o OUT -- touch ran", "out")
    assert os.listdir() == ["out"] and not gpuwitness.load("out").gpus[0].gaps
