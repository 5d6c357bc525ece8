"""Other people's real files, against figures that plain SQL and plain Python gave for them."""

import json
from collections import Counter

import pytest

from gpuwitness.errors import GpuwitnessError
from tests.support.reports import SAMPLES, codes, printed, reported, row_of, sample


def samples(kind, exports=True):
    listing = SAMPLES / kind / "expected.json"
    if not listing.exists():
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=f"{listing} is absent"))]
    files = json.loads(listing.read_text())["files"]
    return [
        pytest.param(SAMPLES / kind / name, expected, id=name)
        for name, expected in files.items()
        if exports != ("not_an_export" in expected)
    ]


def recorded(report):
    return {
        (row["pid"], gpu["index"]): row
        for gpu in report["gpus"]
        for row in gpu["processes"]
        if row["activity"]
    }


def check_work(row, expected):
    activity = row["activity"]
    assert (row["kernel_count"], row["kernel_ns"]) == (expected["kernel_count"], expected["kernel_sum_ns"])
    assert activity["kernels_in_flight_ns"] == expected["kernel_union_ns"]
    assert activity["in_flight_ns"] == expected["busy_union_ns"]
    assert activity["graph_count"] == expected.get("graph_count", 0)
    assert activity["graph_ns"] == expected.get("graph_sum_ns", 0)
    assert activity["memset_count"] == expected["memset_count"]
    assert sum(each["count"] for each in activity["copies"]) == expected["memcpy_count"]
    assert sum(each["duration_ns"] for each in activity["kernels"]) == row["kernel_ns"] + activity["graph_ns"]
    assert row["busy_low_ns"] <= row["busy_ns"] <= row["busy_high_ns"]
    if row["held_ns"] is None:
        assert row["busy_ns"] == expected["busy_union_ns"]


def check_copies(report, expected):
    counts, sizes = Counter(), {}
    for each in (each for row in recorded(report).values() for each in row["activity"]["copies"]):
        counts[each["direction"]] += each["count"]
        sizes[each["direction"]] = each["bytes"] and sizes.get(each["direction"], 0) + each["bytes"]
    copies = {kind: sums for kind, sums in (expected or {}).items() if not kind.startswith("UVM")}
    assert {kind: {"rows": counts[kind], "bytes": sizes[kind]} for kind in counts} == copies


def check_memory(memory, expected):
    moved = {
        (m["direction"], m["cause"]): (m["count"], m["bytes"], m["duration_ns"]) for m in memory["migrations"]
    }
    assert moved == {
        (m["direction"], m["cause"]): (m["rows"], m["bytes"], m["sum_ns"])
        for m in expected["migrations"] or []
    }
    # No rows mean no faults only where the export says that they were asked for.
    flags = expected["fault_capture_flags"] or {}
    asked = {
        kind: flags.get(f"PROCESS_0:COLLECT_UVM_{kind}_PAGE_FAULTS") == "true" for kind in ("CPU", "GPU")
    }
    assert memory["cpu_faults"] == (expected["cpu_faults"] or (0 if asked["CPU"] else None))
    if faults := {access: sums["faults"] for access, sums in (expected["gpu_faults"] or {}).items()}:
        assert {key: n for key, n in memory["gpu_faults"].items() if n} == faults | {
            "total": sum(faults.values())
        }
    else:
        assert memory["gpu_faults"] is None


@pytest.mark.parametrize(("path", "expected"), samples("nsys"))
def test_an_export_matches_plain_sql(path, expected):
    report = reported(path)
    assert report["verdict"] is None
    assert report["start_ns"] == (expected["session_start_utc_ns"] or 0)
    rows = recorded(report)
    assert len(rows) == len(expected["per_process_device"])
    for work in expected["per_process_device"]:
        check_work(rows[work["pid"], work["device_id"] if work["gpu_id"] is None else work["gpu_id"]], work)
    check_copies(report, expected["memcpy_by_kind"])
    check_memory(report["unified_memory"], expected)
    held = {
        (r["pid"], gpu["index"]): r["held_ns"]
        for gpu in report["gpus"]
        for r in gpu["processes"]
        if r["held_ns"]
    }
    assert held == {
        (s["pid"], s["gpu_id"]): s["closed_slices_ns"] for s in expected["context_switches"] or []
    }
    losses = [each for each in expected["loss_or_um_diagnostics"] or [] if "Unified" not in each["text"]]
    assert sum(note["code"] == "activities_lost" for note in report["notes"]) == len(losses)
    if expected["loss_or_um_diagnostics"] is None:
        assert all(gpu["lost_records"] is None for gpu in report["gpus"])


@pytest.mark.parametrize(("path", "expected"), samples("kineto"))
def test_a_trace_matches_plain_python(path, expected):
    report = reported(path)
    rows = recorded(report)
    assert len(rows) == len(expected["per_device"])
    for work in expected["per_device"]:
        row = rows[expected["host_pids"][0], work["device_id"]]
        check_work(row, work)
        assert (row["activity"]["start_ns"], row["activity"]["end_ns"]) == (
            work["first_start_ns"],
            work["last_end_ns"],
        )
    check_copies(report, expected["memcpy_by_kind"])
    assert report["files"][0]["rank"] == expected["rank"]
    assert (
        report["verdict"]
        is report["unified_memory"]["cpu_faults"]
        is report["unified_memory"]["gpu_faults"]
        is None
    )
    assert codes(report["reasons"]) == {"trace_unavailable" if rows else "no_gpu"}


@pytest.mark.parametrize(("path", "expected"), samples("nsys", exports=False))
def test_what_is_no_export_is_named(path, expected, monkeypatch):
    monkeypatch.setenv("PATH", "")
    words = {"nsys report": "nsys export --type sqlite -o ", "nvprof database": "is an nvprof database"}
    with pytest.raises(GpuwitnessError, match=words[expected["not_an_export"]]):
        reported(path)


def test_a_kernel_that_shared_the_gpu_had_half_its_duration():
    path = sample("nsys/ctxsw_two_processes.sqlite.xz")
    row = row_of(reported(path), 30428)
    (kernel,) = row["activity"]["kernels"]
    assert (round(kernel["duration_ns"], -7), round(row["held_ns"], -7)) == (2.51e9, 1.23e9)
    assert 0.97 * row["held_ns"] < kernel["on_gpu_ns"] < row["held_ns"]  # less 577 saves and restores
    assert row["busy_ns"] == pytest.approx(kernel["on_gpu_ns"], rel=1e-4)
    assert [each["pid"] for each in kernel["preempted_by"]] == [30398]
    assert "2.51 s ? 1.21 s" in " ".join(printed(path).split())


def test_evictions_explain_why_there_are_no_cpu_faults():
    text = " ".join(printed(sample("nsys/um_gpu_faults_evictions.sqlite.xz")).split())
    assert "204,533" in text
    assert "no CPU faults because every move to the host (11.9 GiB) was an eviction" in text
