"""Recognising files, refusing them, and putting several together."""

import bz2
import gzip
import io
import lzma
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jsonschema
import msgspec
import pytest
from click.testing import CliRunner

from fakes.paths import DATA
from fakes.profiles import global_pid, span, switches, trace, write_export
from gpuwitness.analysis.summary.usage import usage_by
from gpuwitness.cli import cli
from gpuwitness.errors import GpuwitnessError
from gpuwitness.pipelines.read.report import report_of
from gpuwitness.storage.capture.writer import CaptureWriter
from gpuwitness.views import json
from gpuwitness.views.progress import ProgressLine
from tests.support import recordings
from tests.support.reports import codes, printed, reported, row_of

TRACE = trace([span("kernel", "é", 10, 2)]).encode()
JOB = global_pid(100)


def export(folder, name="export", size=4096):
    copies = [(0, 9, 0, JOB, size, 11, 2, 1 << 40)]
    return write_export(folder / name, kernels=[(0, 2000, 0, JOB, 1)], copies=copies)


def database(folder, *tables):
    with closing(sqlite3.connect(folder / "db")) as db:
        for table in tables:
            db.execute(f"CREATE TABLE {table} AS SELECT 1 AS x")
    return (folder / "db").read_bytes()


def capture(folder, name):
    with closing(CaptureWriter(folder / name)) as writer:
        for frame in recordings.frames(name):
            writer.feed(frame)
    return folder / name


def archive(folder, kind):
    return Path(shutil.make_archive(folder / "packed", kind, folder, export(folder).name)).read_bytes()


def timeline(*paths):
    result = CliRunner().invoke(cli, ["timeline", *map(str, paths), "--format", "jsonl", "-o", "-"])
    assert result.exit_code == 0 and result.stdout
    return result.stdout


SPELLINGS = {
    "plain": lambda folder: TRACE,
    "byte-order mark": lambda folder: b"\xef\xbb\xbf" + TRACE,
    "CRLF": lambda folder: TRACE.replace(b"\n", b"\r\n"),
    "gzip": lambda folder: gzip.compress(b"\xef\xbb\xbf" + TRACE),
    "bzip2": lambda folder: bz2.compress(TRACE),
    "UTF-16": lambda folder: TRACE.decode().encode("utf-16"),
    "the events alone": lambda folder: msgspec.json.encode(msgspec.json.decode(TRACE)["traceEvents"]),
    "export": lambda folder: export(folder).read_bytes(),
    "export in xz": lambda folder: lzma.compress(export(folder).read_bytes()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_content_counts_and_the_name_does_not(tmp_path, spelling):
    (path := tmp_path / "a b#1?mode=rw%20é\udcff.nsys-rep").write_bytes(SPELLINGS[spelling](tmp_path))
    assert row_of(reported(path))["kernel_ns"] == 2000


BAD = {
    "is empty": [lambda _: b"", lambda _: b"\xef\xbb\xbf\r\n", lambda _: gzip.compress(b"")],
    "is cut off": [
        lambda _: TRACE[:20],
        lambda _: TRACE[:-90],
        lambda _: TRACE[:-1],
        lambda _: gzip.compress(TRACE)[:-9],
        lambda folder: export(folder).read_bytes()[:9],
        lambda folder: export(folder).read_bytes()[:50],
        lambda folder: export(folder).read_bytes()[:-1000],
    ],
    "is nested too deeply": [
        lambda _: b'{"traceEvents": [' + b'{"a":' * 5000 + b"1" + b"}" * 5000 + b"]}",
        lambda _: b'{"a": ' + b"[" * 5000 + b"]" * 5000 + b', "traceEvents": []}',
    ],
    "is damaged": [
        lambda _: b'{"traceEvents": [1]}',
        lambda _: TRACE.replace(b'"cat": "kernel",', bytes(16)),
        lambda _: TRACE.replace(b'"cat": "kernel",', b'"ca'),
        lambda _: TRACE.replace(b'"dur": 2', b'"dur": null'),
        lambda _: TRACE.replace(b'"dur": 2', b'"dur": "NaN"'),
        lambda _: TRACE.replace(b'"dur": 2', b'"dur": 1e999999'),
        lambda _: TRACE.replace(b'"dur": 2', b'"dur": 1e14'),
        lambda _: gzip.compress(TRACE)[:-8] + bytes(8),
        lambda folder: export(folder).read_bytes()[:4096].ljust(1 << 16, b"\xff"),
        lambda folder: write_export(
            folder / "db", kernels=[(0, 1, 0, JOB, 1), (2**63 - 1, 2, 0, JOB, 1)]
        ).read_bytes(),
        lambda folder: database(folder, "StringIds", "CUPTI_ACTIVITY_KIND_KERNEL"),
    ],
    "has more events after its end": [lambda _: TRACE + TRACE, lambda _: gzip.compress(TRACE) * 2],
    "is a zip archive; unpack": [lambda folder: archive(folder, "zip")],
    "is a tar archive; unpack": [
        lambda folder: archive(folder, "tar"),
        lambda folder: archive(folder, "gztar"),
    ],
    "is compressed with zstd": [lambda _: b"\x28\xb5\x2f\xfd" + bytes(9)],
    "is an nvprof database": [lambda folder: database(folder, "StringTable")],
    "is an SQLite database, but not": [lambda folder: database(folder, "recipes")],
    "is not a PyTorch trace": [
        lambda _: b"{}",
        lambda _: b"[1]",
        lambda _: b"[" * 100_000,
        lambda _: b'{"traceEvents": 1}',
    ],
    "is a Chrome trace, but not": [lambda _: b'{"traceEvents": [{"ph": "X", "cat": "v8"}]}'],
    "is not a gpuwitness capture": [lambda _: b"\x89PNG"],
}


@pytest.mark.parametrize(("words", "make"), [(words, make) for words in BAD for make in BAD[words]])
def test_a_bad_file_is_named_with_its_fault(tmp_path, words, make):
    (path := tmp_path / "input").write_bytes(make(tmp_path))
    with pytest.raises(GpuwitnessError) as error:
        report_of([path])
    assert str(error.value).startswith(f"{path} {words}")


def test_a_missing_file_among_good_ones_is_one_line_and_status_1(tmp_path):
    command = [sys.executable, "-m", "gpuwitness", "report", export(tmp_path), tmp_path / "gone"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"gpuwitness: cannot read {tmp_path / 'gone'}: No such file or directory\n"


def test_ranks_give_one_report(tmp_path):
    paths = [export(tmp_path, "rank0"), export(tmp_path, "rank1", size=8192)]
    report = reported(*paths, tmp_path / ".." / tmp_path.name / "rank0")
    assert [gpu["file"] for gpu in report["gpus"]] == list(map(str, paths))
    assert [each["bytes"] for each in report["unified_memory"]["migrations"]] == [12288]
    assert (report["verdict"], len(report["reasons"])) == (None, 1)
    assert printed(*paths).startswith("GPU use in 2 files")
    jsonschema.validate(report, msgspec.json.decode(json.schema()))


@pytest.mark.parametrize(
    ("names", "verdict"),
    [
        (["solo-30", "solo-saturated"], "exclusive"),
        (["solo-30", "mps"], "unqualified"),
        (["mps", "one-10us-kernel", "solo-30"], "contended"),
    ],
)
def test_the_worst_verdict_stands(tmp_path, names, verdict):
    paths = [capture(tmp_path, name) for name in names]
    report = reported(*paths, export(tmp_path))
    assert report["verdict"] == verdict
    assert bool(report["reasons"]) == (verdict != "exclusive")
    assert {"not_judged", "trace_unavailable"} <= codes(report["notes"])
    assert [file["verdict"] for file in report["files"]] == [*(reported(p)["verdict"] for p in paths), None]


def test_totals_have_a_profiles_own_work(tmp_path):
    (path := tmp_path / "trace").write_bytes(TRACE)
    (total,) = usage_by(report_of([path]), "user")
    assert (total.busy_ns, total.busy_low_ns, total.busy_high_ns, total.held_ns) == (2000, 0, 2000, None)


def test_totals_add_up_ranks_unless_each_has_seen_the_others(tmp_path):
    (total,) = usage_by(report_of([export(tmp_path, "rank0"), export(tmp_path, "rank1", size=1)]), "user")
    assert (total.busy_ns, total.processes) == (4000, 2)
    traced = [
        write_export(tmp_path / name, switches=switches([(100, 0, 2000)], sequence=ord(name)))
        for name in "ab"
    ]
    with pytest.raises(GpuwitnessError, match="count twice"):
        usage_by(report_of(traced), "user")


@pytest.mark.parametrize("make", [export, lambda folder: capture(folder, "solo-30")])
def test_a_recording_in_two_forms_counts_once(tmp_path, make):
    (packed := tmp_path / "packed").write_bytes(lzma.compress((path := make(tmp_path)).read_bytes()))
    alone, both = reported(path), reported(path, packed)
    assert both["notes"].pop()["code"] == "duplicate_file" and both == alone
    assert timeline(path, packed) == timeline(path)


def test_a_trace_that_was_formatted_anew_counts_once(tmp_path):
    (tmp_path / "a.json").write_bytes(TRACE)
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(msgspec.json.format(TRACE, indent=-1)))
    (tmp_path / "c.json").write_text(trace([span("kernel", "é", 20, 3)]))
    (total,) = usage_by(report_of([tmp_path]), "user")
    assert total.busy_ns == 5000


def test_a_folder_gives_the_report_of_its_files():
    ranks = DATA / "profiles" / "pytorch" / "ranks"
    report = reported(ranks)
    assert report == reported(*sorted(ranks.iterdir())) and [file["rank"] for file in report["files"]] == [
        0,
        1,
    ]


def test_what_a_folder_holds_besides_is_named(tmp_path):
    capture(tmp_path, "solo-30"), capture(tmp_path, "one-10us-kernel"), (tmp_path / "sub").mkdir()
    for name, text in {"config.json": "{}", "log": "[12:00] started", ".hidden": "x"}.items():
        (tmp_path / name).write_text(text)
    report = reported(tmp_path)
    assert (report["verdict"], len(report["files"])) == ("contended", 2)
    assert report["notes"][-1]["message"].endswith(f"{tmp_path}/config.json, {tmp_path}/log, {tmp_path}/sub.")


@pytest.mark.parametrize(("name", "content"), [("rank1.json", TRACE[:-90]), ("rank1.gpuw", b"")])
def test_a_damaged_file_in_a_folder_is_not_skipped(tmp_path, name, content):
    capture(tmp_path, "solo-30"), (tmp_path / name).write_bytes(content)
    with pytest.raises(GpuwitnessError, match=name):
        report_of([tmp_path])


def test_a_folder_with_nothing_to_read_is_an_error(tmp_path):
    (tmp_path / "notes.txt").write_text("nothing")
    with pytest.raises(GpuwitnessError, match="holds no history, capture or profile"):
        report_of([tmp_path])


@pytest.mark.parametrize("spelling", ["plain", "gzip", "export in xz"])
def test_standard_input(tmp_path, spelling):
    result = CliRunner().invoke(cli, ["report", "-", "--json"], input=SPELLINGS[spelling](tmp_path))
    assert row_of(msgspec.json.decode(result.stdout))["kernel_ns"] == 2000


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_a_capture_through_a_pipe(tmp_path, name):
    content = capture(tmp_path, "one-10us-kernel").read_bytes()
    printed = subprocess.check_output([sys.executable, "-m", "gpuwitness", "report", name], input=content)
    assert printed.startswith(b"CONTENDED")


def test_a_compressed_capture_is_played(tmp_path):
    path = capture(tmp_path, "solo-30")
    (packed := tmp_path / "a.gpuw.gz").write_bytes(gzip.compress(path.read_bytes()))
    plain, unpacked = (
        CliRunner().invoke(cli, ["top", "--replay", str(each), "--json"]).stdout for each in (path, packed)
    )
    assert plain == unpacked and '"busy' in plain


def test_progress_runs_to_the_end(tmp_path):
    (path := tmp_path / "trace").write_bytes(TRACE)
    paths, told = [path, export(tmp_path), capture(tmp_path, "solo-30")], []
    report_of(paths, progress=lambda path, fraction: told.append((path.name, fraction)))
    assert dict(told) == {"trace": 1, "export": 1, "solo-30": 1}


def test_only_a_long_import_shows_progress():
    log, times = io.StringIO(), iter([0, 0.5, 4, 5, 15])
    with ProgressLine(log, lambda: next(times)) as progress:
        for fraction in (0.1, 0.25, 0.3, 0.9):
            progress(Path("big.json"), fraction)
    assert log.getvalue() == "Reading big.json: 25%\nReading big.json: 90%\n"
