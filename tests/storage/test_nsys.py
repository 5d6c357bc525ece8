"""Synthetic exports, for what the real ones do not show."""

import os
import random
import shlex
import sqlite3
import sys
from contextlib import closing

import pytest

from fakes import paths
from fakes.profiles import EPOCH_NS, UUID, global_pid, switches, write_export
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.summary.build import build_report
from gpuwitness.doctor.fixes import NSYS_TIMESTAMPS
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.stream import Decoder, encode
from gpuwitness.storage import profile
from gpuwitness.storage.formats import opened
from gpuwitness.storage.nsys import export as export_module
from gpuwitness.units import MS
from tests.support.reports import codes, printed, reported, row_of

JOB, OTHER = global_pid(100), global_pid(200)
KERNEL = (10 * MS, 30 * MS, 0, JOB, 1)
REPORT = b"NVIDIA Tegra Profiler Report 2024@4@2@ and then much else"
SAMPLES = paths.DATA / "profiles" / "nsys"


def frames(path):
    with opened(path) as source:
        yield from source.frames()


@pytest.fixture
def export(tmp_path):
    return lambda name="synthetic.sqlite", **tables: write_export(tmp_path / name, **tables)


def test_overlapping_work_counts_once_and_migrations_are_no_copies(export):
    path = export(
        kernels=[KERNEL, (20 * MS, 40 * MS, 0, JOB, 2)],
        graphs=[(50 * MS, 60 * MS, 0, JOB, 7)],
        memsets=[(39 * MS, 41 * MS, 0, JOB, 64)],
        copies=[
            (70 * MS, 71 * MS, 0, JOB, 1000, 3, None, None),
            (80 * MS, 90 * MS, 0, JOB, 4096, 11, 2, 1 << 40),
        ],
    )
    row = row_of(reported(path))
    assert (row["name"], row["kernel_count"], row["kernel_ns"], row["busy_ns"]) == (
        "train",
        2,
        40 * MS,
        42 * MS,
    )
    assert row["activity"]["copies"] == [{"direction": "HtoD", "count": 1, "bytes": 1000, "duration_ns": MS}]
    assert [kernel["name"] for kernel in row["activity"]["kernels"]] == ["add", "multiply", "graph 7"]


def test_what_was_not_collected_is_null(export):
    report = reported(export(kernels=[KERNEL], diagnostics=None, cpu_faults=[]))
    row, memory = row_of(report), report["unified_memory"]
    assert report["verdict"] is report["hostname"] is report["gpus"][0]["lost_records"] is None
    assert (
        row["held_ns"] is row["stays"] is row["command"] is row["activity"]["kernels"][0]["on_gpu_ns"] is None
    )
    assert memory["cpu_faults"] is memory["gpu_faults"] is None
    assert "--gpuctxsw=true" in report["reasons"][0]["remedy"]


@pytest.mark.parametrize(
    ("asked", "said", "faults"),
    [
        ("true", "All is well.", 0),
        ("false", "All is well.", None),
        ("true", "Unified Memory cannot be traced", None),
    ],
)
def test_no_faults_means_none_only_if_nsys_looked(export, asked, said, faults):
    capture = [("PROCESS_0:COLLECT_UVM_CPU_PAGE_FAULTS", asked)]
    path = export(kernels=[KERNEL], capture=capture, diagnostics=[(JOB, said)])
    assert reported(path)["unified_memory"]["cpu_faults"] == faults


def test_faults_of_several_processes_and_gpus(export):
    path = export(
        gpu_faults=[
            (5, 6, 0, JOB, 1 << 40, 7, 3),
            (7, 8, 1, OTHER, 1 << 40, 2, 4),
            (9, 9, 1, OTHER, 0, 1, 99),
        ],
        cpu_faults=[(10, OTHER, 1 << 40)],
        copies=[(20, 30, 1, OTHER, 4096, 13, 5, 1 << 40)],
    )
    memory = reported(path)["unified_memory"]
    assert memory["gpu_faults"] == {
        "total": 10,
        "read": 0,
        "write": 0,
        "atomic": 7,
        "prefetch": 2,
        "unknown": 1,
    }
    assert [(m["direction"], m["cause"], m["bytes"]) for m in memory["migrations"]] == [
        ("DtoD", "access_counters", 4096)
    ]
    places = [(each["name"], each["cpu_faults"], each["gpus"][0]["uuid"][-1]) for each in memory["processes"]]
    assert places == [("train", 0, "0"), ("neighbour", 1, "1")]


def test_each_process_has_its_own_numbers_for_the_gpus(export):
    path = export(kernels=[KERNEL, (0, 5, 0, OTHER, 1)], cuda_devices=[(1, 0, 100), (0, 0, 200)])
    places = {gpu["uuid"]: [row["pid"] for row in gpu["processes"]] for gpu in reported(path)["gpus"]}
    assert places == {f"GPU-{UUID.format(0)}": [200], f"GPU-{UUID.format(1)}": [100]}


@pytest.mark.parametrize("meta", [[("EXPORT_CONFIG_TIME_SHIFT", str(EPOCH_NS))], None])
def test_normalized_times_do_not_get_the_date_twice(export, meta):
    path = export(kernels=[(EPOCH_NS + 5, EPOCH_NS + 9, 0, JOB, 1)], export=meta)
    assert row_of(reported(path))["activity"]["start_ns"] == EPOCH_NS + 5


def test_dropped_events_are_counted_and_widen_the_bounds(export):
    said = [(JOB, "Number of incomplete CUPTI events dropped: \t8. Incomplete events appear when")]
    report = reported(export(kernels=[KERNEL, (20 * MS, 0, 0, JOB, 1)], diagnostics=said))
    assert report["gpus"][0]["lost_records"] == 9
    assert (row_of(report)["busy_ns"], row_of(report)["busy_high_ns"]) == (20 * MS, 30 * MS)
    assert codes(report["notes"]) == {"activities_lost"}


def test_uncounted_loss_is_not_zero(export):
    said = [(JOB, "Not all CUDA events might have been collected.")]
    assert reported(export(kernels=[KERNEL], diagnostics=said))["gpus"][0]["lost_records"] is None
    assert reported(export("whole", kernels=[KERNEL]))["gpus"][0]["lost_records"] == 0


def test_a_preempted_kernel(export):
    stays = [(100, 9 * MS, 15 * MS), (200, 15 * MS, 18 * MS), (0, 18 * MS, 20 * MS), (100, 20 * MS, 35 * MS)]
    path = export(kernels=[KERNEL], switches=switches(stays, sequence=65533))
    report = reported(path)
    row = row_of(report)
    (kernel,) = row["activity"]["kernels"]
    assert (kernel["on_gpu_ns"], kernel["preemptions"], row["held_ns"]) == (15 * MS, 1, 21 * MS)
    assert 14.5 * MS < row["busy_low_ns"] < row["busy_ns"] == row["busy_high_ns"] == 15 * MS
    assert (report["reasons"], row_of(report, 200)["kernel_count"]) == ([], None)
    assert "preempted by neighbour (pid 200) for 3 ms, other users' processes for 2 ms" in printed(path)


def test_the_outermost_stays_reach_as_far_as_their_kernels(export):
    stays = [(100, None, 15 * MS), (200, 15 * MS, 20 * MS), (100, 20 * MS, None)]
    row = row_of(reported(export(kernels=[KERNEL], switches=switches(stays))))
    assert row["held_ns"] == row["busy_ns"] == 15 * MS


def test_skipped_numbers_are_lost_switches(export):
    rows = switches([(100, 9 * MS, 15 * MS), (200, 15 * MS, 20 * MS), (100, 20 * MS, 35 * MS)])
    report = reported(export(kernels=[KERNEL], switches=rows[:2] + rows[4:]))
    assert (report["gpus"][0]["lost_records"], codes(report["reasons"])) == (2, {"lost_records"})
    assert row_of(report)["activity"]["kernels"][0]["on_gpu_ns"] is None


def test_kernels_of_a_pid_that_the_trace_lacks_keep_their_time(export):
    row = row_of(reported(export(kernels=[KERNEL], switches=switches([(4242, 0, 40 * MS)]))))
    assert (row["busy_ns"], row["held_ns"], row["activity"]["kernels"][0]["on_gpu_ns"]) == (
        20 * MS,
        None,
        None,
    )


def test_the_order_of_rows_and_the_size_of_chunks_change_nothing(export, monkeypatch):
    chance = random.Random(4)
    starts = sorted(chance.randrange(5000 * MS) for _ in range(300))
    kernels = [
        (t, t + chance.choice([0, MS, 40 * MS, 1500 * MS]), n % 2, JOB, 1 + n % 3)
        for n, t in enumerate(starts)
    ]
    rows = switches([(100 + n % 2 * 100, 50 * MS * n, 50 * MS * n + 49 * MS) for n in range(140)])
    expected = reported(export("ordered", kernels=kernels, switches=rows))
    for module in (profile, export_module):
        monkeypatch.setattr(module, "CHUNK_ROWS", 16)
    found = reported(
        export("shuffled", kernels=chance.sample(kernels, 300), switches=chance.sample(rows, 280))
    )
    for ours, theirs in zip(found["gpus"], expected["gpus"], strict=True):
        assert row_of({"gpus": [ours]}) == row_of({"gpus": [theirs]})


def test_imported_frames_survive_the_stream(export):
    path = export(kernels=[KERNEL], cpu_faults=[(10, JOB, 4096)], switches=switches([(100, 0, 40 * MS)]))
    stream = list(frames(path))
    assert Decoder().feed(b"".join(map(encode, stream))) == stream


def test_an_outline_has_the_clock_and_none_of_the_rows(export):
    with opened(export(kernels=[KERNEL])) as source:
        outline, whole = (build_report(Analysis.of(each.frames())) for each in (source.outline, source))
    assert (
        (outline.start_ns, outline.end_ns) == (whole.start_ns, whole.end_ns) == (EPOCH_NS, EPOCH_NS + 30 * MS)
    )
    assert (len(outline.gpus), len(whole.gpus)) == (0, 1)


def test_the_file_and_its_folder_stay_as_they_were(export, tmp_path):
    path = export(kernels=[KERNEL])
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    before = path.read_bytes()
    assert row_of(reported(path))["kernel_count"] == 1
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_without_nsys_a_report_gets_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (path := tmp_path / "my run.nsys-rep").write_bytes(REPORT)
    with pytest.raises(GpuwitnessError) as error:
        reported(path)
    command = shlex.split(str(error.value).partition("export it with: ")[2])
    assert command == ["nsys", "export", "--type", "sqlite", "-o", str(tmp_path / "my run.sqlite"), str(path)]


def stand_in_nsys(folder, monkeypatch, code):
    (folder / "bin").mkdir()
    (nsys := folder / "bin" / "nsys").write_text(f"#!{sys.executable}\nimport shutil, sys\n{code}")
    nsys.chmod(0o755)
    monkeypatch.setenv("PATH", f"{nsys.parent}{os.pathsep}{os.environ['PATH']}")
    (path := folder / "run.nsys-rep").write_bytes(REPORT)
    return path


def test_with_nsys_a_report_is_exported_elsewhere(export, tmp_path, monkeypatch):
    code = f"assert open(sys.argv[-1], 'rb').read() == {REPORT!r}\n"
    code += f"shutil.copy({str(export(kernels=[KERNEL]))!r}, sys.argv[sys.argv.index('-o') + 1])"
    path = stand_in_nsys(tmp_path, monkeypatch, code)
    assert row_of(reported(path))["kernel_count"] == 1
    assert not path.with_suffix(".sqlite").exists()


def test_a_failing_nsys_is_quoted(tmp_path, monkeypatch):
    path = stand_in_nsys(tmp_path, monkeypatch, "sys.exit('Version not\\nsupported')")
    with pytest.raises(GpuwitnessError, match=r"run.nsys-rep could not .*status 1\): Version not supported"):
        reported(path)


def test_without_kernels_it_gives_nsys_warnings_and_no_advice_to_turn_on_what_was_on():
    text = " ".join(printed(SAMPLES / "older-than-driver.sqlite").split())
    assert "(13.1) is not supported by this build" in text and "No CUDA events collected" in text
    assert "--trace=cuda" not in text and "Migrations: not collected" in text and "none occurred" not in text


def test_launches_without_kernels_get_doctors_fix_only_under_wsl2(tmp_path):
    (wsl2,) = reported(path := SAMPLES / "wsl2-no-kernels.sqlite")["reasons"]
    assert wsl2["remedy"].endswith(" && ".join(NSYS_TIMESTAMPS.commands))
    (tmp_path / "linux").write_bytes(
        path.read_bytes().replace(b"microsoft-standard-WSL2", b"generic".ljust(23))
    )
    (linux,) = reported(tmp_path / "linux")["reasons"]
    assert "launches of kernels, but no kernel" in linux["message"] and "WSL2" not in str(linux)


def test_it_advises_tracing_cuda_where_that_was_off(tmp_path):
    (off,) = reported(write_export(tmp_path / "off", capture=[("COLLECT_CUDA_TRACE", "false")]))["reasons"]
    assert "not asked to trace CUDA" in off["message"] and "--trace=cuda" in off["remedy"]
