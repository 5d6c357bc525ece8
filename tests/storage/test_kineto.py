"""Synthetic PyTorch traces, for what the real ones do not show."""

import json
import random

import pytest

from fakes import paths
from fakes.profiles import EPOCH_NS, span, trace
from gpuwitness.errors import GpuwitnessError
from gpuwitness.storage.kineto import document
from tests.support.reports import codes, printed, reported, row_of

SAMPLES = paths.DATA / "profiles" / "pytorch"
KERNEL = span("kernel", "add", 10, 2.5, device=0)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "synthetic.json").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def test_only_kernels_copies_and_memsets_are_work(file):
    events = [
        KERNEL,
        span("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 12, 1, bytes=8),
        span("gpu_memcpy", "Memcpy HtoD (Host -> Device)", 20, 1),
        *(span(category, "no work", 0, 99) for category in ("cuda_sync", "gpu_user_annotation", "Trace")),
    ]
    report = reported(file(trace(events)))
    row = row_of(report)
    assert (row["name"], row["kernel_ns"], row["busy_ns"], row["held_ns"]) == ("python", 2500, 4000, None)
    assert [(each["direction"], each["bytes"]) for each in row["activity"]["copies"]] == [
        ("HtoD", None),
        ("DtoH", 8),
    ]
    assert (report["gpus"][0]["name"], row["activity"]["start_ns"]) == ("Synthetic GPU", EPOCH_NS + 10_000)


def test_a_unix_time_keeps_its_nanoseconds(file):
    text = trace([KERNEL], baseTimeNanoseconds=None).replace('"ts": 10,', '"ts": 1712345678901234.567,')
    assert row_of(reported(file(text)))["activity"]["start_ns"] == 1712345678901234567


@pytest.mark.parametrize("block_bytes", [3, 7, 64, 1000])
def test_batches_may_end_anywhere(file, monkeypatch, block_bytes):
    names = ['a"},{"b', "back\\", '\\"]', "é[[{", '"traceEvents": [']
    events = [span("kernel", name, n, 1, nested={"traceEvents": [[{}]]}) for n, name in enumerate(names)]
    text = json.dumps({"decoy": {"traceEvents": [KERNEL]}} | json.loads(trace(events)))
    monkeypatch.setattr(document, "_BLOCK_BYTES", block_bytes)
    assert {kernel["name"] for kernel in row_of(reported(file(text)))["activity"]["kernels"]} == set(names)


def test_what_kineto_gets_wrong_is_mended(file):
    events = [span("gpu_memset", "Memset", 1, 0, bandwidth="INF"), span("kernel", "NAME", 2, 1)]
    text = trace(events).encode().replace(b'"INF"', b"inf").replace(b"NAME", b"C:\\py\t\xff")
    activity = row_of(reported(file(text)))["activity"]
    assert (activity["memset_count"], activity["kernels"][0]["name"]) == (1, "C:\\py\t\ufffd")


@pytest.mark.parametrize("block_bytes", [5, 200, 1 << 20])
@pytest.mark.parametrize(
    "name",
    ["quotes-annotation", "quotes-metadata", "quotes-odd", "missing-value", "trailing-comma-args", "ts-zero"],
)
def test_what_pytorch_writes_is_read(monkeypatch, name, block_bytes):
    monkeypatch.setattr(document, "_BLOCK_BYTES", block_bytes)
    report = reported(SAMPLES / f"{name}.json")
    row = row_of(report, 4242)
    assert (row["kernel_count"], row["kernel_ns"], report["gpus"][0]["name"]) == (2, 300_000, "Example GPU")
    assert ["no time for 1 of" in note["message"] for note in report["notes"]] == [True] * (name == "ts-zero")


def as_kineto_prints(names, arguments='"x": 1', metadata="1"):
    """An annotation and a kernel of each name. Nothing is escaped."""
    events = [
        f'{{\n "ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": 7,\n'
        f' "ts": {10 * n + 10}.000, "dur": 2.000,\n "args": {{\n "device": 1, {arguments}\n }}\n}}'
        for n, name in enumerate(names)
        for category, pid in (("user_annotation", 100), ("kernel", 0))
    ]
    head = (
        f'{{\n"schemaVersion": 1,\n"note": {metadata},\n"distributedInfo": {{"rank": 3}},\n"traceEvents": ['
    )
    tail = f'\n],\n"traceName": "a"b.json",\n"baseTimeNanoseconds": {EPOCH_NS}\n}}'
    return head + ",\n".join(events) + tail


@pytest.mark.parametrize("block_bytes", [11, 400, 1 << 20])
def test_any_text_may_stand_unescaped_in_a_name(file, monkeypatch, block_bytes):
    monkeypatch.setattr(document, "_BLOCK_BYTES", block_bytes)
    choose, pieces = random.Random(1).choices, [*'"""{}[]:, \né', '"dur": 9', '{"device": "cpu"}', "[" * 101]
    names = [f"k{n}{''.join(choose(pieces, k=n % 7))}" for n in range(300)]
    row = row_of(reported(file(as_kineto_prints(names))))
    assert (row["kernel_count"], row["kernel_ns"]) == (300, 600_000)
    assert {kernel["name"] for kernel in row["activity"]["kernels"]} <= set(names)


@pytest.mark.parametrize(
    "value",
    ["", "nan", "-inf", "N/A", "[1, 2,]", '"say "hi"', "{'a': None}", "tensor([1.])", "[[", '"]}"]"', "1,"],
)
def test_any_text_may_stand_in_a_value_that_we_do_not_use(file, value):
    report = reported(file(as_kineto_prints(["a", "b"], f'"x": {value}', metadata=value)))
    (gpu,), activity = report["gpus"], row_of(report)["activity"]
    assert (gpu["index"], report["files"][0]["rank"], len(activity["kernels"])) == (1, 3, 2)
    assert activity["start_ns"] == EPOCH_NS + 10_000


def test_numbers_as_other_programs_write_them(file):
    launch = span("cuda_runtime", "cudaFree", float("nan"), float("inf"), pid=100)
    text = trace([KERNEL, launch], baseTimeNanoseconds=float(EPOCH_NS)).replace('"pid": 100', '"pid": 100.0')
    row = row_of(reported(file(text.replace("\n", ""))))
    assert (row["kernel_ns"], row["activity"]["start_ns"]) == (2500, EPOCH_NS + 10_000)


def test_the_span_of_the_whole_trace_has_its_name_last(file):
    whole = (
        '{"ph": "X", "cat": "Trace", "ts": 1, "dur": 99, "pid": "Spans", "name": "a "b"", "args": {"x": }}'
    )
    report = reported(file(trace(["WHOLE", KERNEL]).replace('"WHOLE"', whole)))
    assert report["end_ns"] == EPOCH_NS + 100_000


def test_invalid_json_that_is_cut_off_is_never_taken_as_whole(file):
    text = as_kineto_prints(['a"b', "c"], '"x": ')
    for length in range(1, len(text)):
        with pytest.raises(GpuwitnessError) as error:
            reported(file(text[:length]))
        assert "is cut off" in str(error.value), length


def test_a_time_of_zero_counts_where_the_trace_begins_there(file):
    day_us, at_zero = 86400 * 10**6, [span("kernel", "first", 0, 1), span("Trace", "all", 0, 99)]
    assert row_of(reported(file(trace([*at_zero, KERNEL]))))["kernel_count"] == 2
    report = reported(
        file(trace([*at_zero, span("cpu_op", "op", 0, 1, 100), span("kernel", "k", day_us, 5)]))
    )
    assert (row_of(report)["kernel_count"], report["end_ns"] - report["start_ns"]) == (1, 5000)
    assert report["gpus"][0]["lost_records"] == 1


def test_an_event_may_not_pass_the_limit(file, monkeypatch):
    monkeypatch.setattr(document, "_BLOCK_BYTES", 100)
    monkeypatch.setattr(document, "_LARGEST_PART_BYTES", 3200)
    assert row_of(reported(file(trace([span("kernel", "x" * 3000, 1, 1)]))))["kernel_count"] == 1
    with pytest.raises(GpuwitnessError, match="a part of it is over"):
        reported(file(trace([span("kernel", "x" * 3200, 1, 1)])))


def test_counters_are_the_cause_only_where_the_trace_has_their_ranges(file):
    (dropped,) = reported(SAMPLES / "launches-no-kernels.json")["reasons"]
    assert "the profiler dropped them" in dropped["message"] and "counters" not in str(dropped)
    (counted,) = reported(file(trace([span("cuda_profiler_range", "range", 1, 1)])))["reasons"]
    assert "hardware counters" in counted["message"]
    (idle,) = reported(file(trace([]).replace("LaunchKernel", "DeviceSynchronize")))["reasons"]
    assert "none that launches a kernel" in idle["message"]


def test_copies_do_not_hide_that_the_kernels_are_missing(file):
    report = reported(file(trace([span("gpu_memset", "Memset", 1, 1), span("Trace", "all", 0, 99)])))
    assert "kernels_unavailable" in codes(report["notes"]) and row_of(report)["busy_high_ns"] == 99_000


def test_work_of_several_processes_is_put_down_to_none(file):
    report = reported(file(trace([KERNEL, span("cuda_runtime", "cudaLaunchKernel", 1, 1, pid=200)])))
    assert (row_of(report, None)["kernel_count"], codes(report["notes"])) == (1, {"several_processes"})


def test_launches_without_kernels_are_not_an_idle_gpu(file):
    report = reported(file(trace([])))
    assert (report["gpus"], codes(report["reasons"])) == ([], {"no_gpu"})


def test_names_stay_text(file):
    text = printed(file(trace([span("kernel", "\x1b]0;title\x07\nline", 1, 1)])))
    assert "\\x1b]0;title\\x07\\nline" in text
