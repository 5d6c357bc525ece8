"""`gpuwitness compare`, on real recordings, on those with planted changes, and on synthetic timings."""

import copy
import gzip
import json
import shutil
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from fakes import paths, profiles
from gpuwitness.analysis.comparison import measurements
from gpuwitness.analysis.comparison.decide import Criteria, decide
from gpuwitness.analysis.verdict.rule import RULES
from gpuwitness.cli.compare import command
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.activity import Activities
from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.report import Reason
from gpuwitness.report.comparison import REASONS
from gpuwitness.report.timing import SavedTimings, Timing
from gpuwitness.storage.capture.reader import CaptureReader
from gpuwitness.units import SECOND
from tests.support.recordings import report_of, rows

DATA = paths.DATA / "kernels"
ALONE, BESIDE = DATA / "long-kernel-alone.gpuw", DATA / "long-kernel-beside-matmul0.gpuw"
STATUS = {"same": 0, "faster": 0, "slower": 1, "unknown": 122}
ASSUME_ALL = "--assume", "alone", "--assume", "same-clocks"


def invoke(*arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def compared(*arguments):
    result, text = invoke("--json", *arguments), invoke(*arguments)
    document = json.loads(result.stdout)
    assert result.exit_code == text.exit_code == STATUS[document["verdict"]]
    assert text.stdout.startswith(document["verdict"].upper())
    return document


def outcome(document):
    """The verdict, or the reason why there is none."""
    return document["rows"][0]["reason"]["code"] if document["verdict"] == "unknown" else document["verdict"]


@pytest.mark.parametrize("files", [(ALONE, BESIDE), (BESIDE, ALONE)], ids=["then beside", "then alone"])
def test_a_kernel_is_the_same_alone_and_beside_a_full_load(files):
    document = compared(*files)
    kernel, setup = document["rows"]
    assert document["verdict"] == "same" and "clocks" in document["notes"][0]
    assert 0.99 < kernel["low"] < kernel["ratio"] < kernel["high"] < 1.01
    assert (setup["ratio"], setup["reason"]["code"], setup["counts"]) == (None, "too_few", False)


def test_the_manual_shows_what_is_printed_and_has_each_code():
    manual = (paths.ROOT / "docs" / "compare.md").read_text("utf-8")
    assert CliRunner().invoke(command, [str(ALONE), str(BESIDE)], env={"COLUMNS": "100"}).stdout in manual
    assert [code for code in REASONS if f"`{code}`" not in manual] == []


def planted(path, factor=1, sm_mhz=1980):
    """The real recording with synthetic clocks, and its launches longer or shorter."""
    with CaptureReader(path) as capture:
        frames = list(capture.frames())
    gpu = next(record.gpu for frame in frames for record in frame.records if isinstance(record, Activities))

    def change(record):
        if not isinstance(record, Activities):
            return record
        durations = (np.frombuffer(record.durations_ns, np.int64) * factor).astype(np.int64)
        return replace(record, durations_ns=durations.tobytes())

    def clocks(frame):
        return [ClockSpeeds(gpu, frame.t_ns, SECOND, sm_mhz, 2619)] if sm_mhz else []

    return report_of([replace(f, records=[*map(change, f.records), *clocks(f)]) for f in frames])


def judged(base, new, *assume):
    names = measurements.without_configurations(base)
    sides = (measurements.of_kernels(report, "X", names, "alone" in assume) for report in (base, new))
    return outcome(msgspec.to_builtins(decide(*sides, Criteria(2, assume), are_kernels=True)))


@pytest.mark.parametrize(
    ("base_mhz", "new_mhz", "expected"),
    [
        (1980, 1980, "slower"),
        (1980, 1965, "slower"),
        (1980, 1710, "clocks_differ"),
        (None, 1980, "clocks_unknown"),
    ],
)
def test_a_slowdown_beside_a_full_load_is_held_against_the_clocks(base_mhz, new_mhz, expected):
    assert judged(planted(ALONE, 0.95, base_mhz), planted(BESIDE, 1, new_mhz)) == expected


def test_kernels_that_are_launched_on_inputs_of_two_sizes_do_not_leave_a_whole_model_unknown():
    training = planted(DATA / "training-with-stalls.gpuw")
    assert judged(training, training) == "same"
    kernels = training.gpus[0].processes[0].activity.kernels
    noisy = next(
        k
        for k in kernels
        if "multi_tensor" in k.name and k.clean_median_high_ns > 1.2 * k.clean_median_low_ns
    )
    slower = copy.deepcopy(training)
    slower.gpus[0].processes[0].activity.kernels[kernels.index(noisy)].clean_mean_ns *= 1.2
    assert judged(training, slower) == "too_noisy"


def test_what_slows_without_preempting_leaves_only_one_direction_open():
    quick, slow = planted(ALONE, 0.9), planted(BESIDE)
    slow.reasons.append(Reason("other_copies", "", ""))
    assert [judged(quick, slow), judged(slow, quick), judged(slow, slow)] == ["disturbed"] * 3
    assert (judged(planted(ALONE), slow), judged(quick, slow, "alone")) == ("same", "slower")
    assert {rule.code for rule in RULES} >= measurements.SLOWING_WITHOUT_PREEMPTION


def test_a_neighbour_that_computes_may_also_be_the_one_that_copies():
    quick, slow = planted(ALONE, 0.9), planted(BESIDE)
    rows(slow, "job")[0].activity.link_busy_percent = 90
    assert judged(quick, slow) == "disturbed"


def test_clean_launches_that_are_only_the_short_ones_pass_nothing():
    new = planted(BESIDE)
    rows(new, "job")[0].activity.kernels[0].preempted_were_longer = True
    assert judged(planted(ALONE), new) == "preempted_were_longer"


def timing(median_ns, name="step", error=0.001, sm=1980, memory=2619, gpu="Synthetic GPU"):
    low_ns, high_ns = (median_ns and round(median_ns * (1 + sign * error)) for sign in (-1, 1))
    figures = {"median_ns": median_ns, "low_ns": low_ns, "high_ns": high_ns, "count": 50, "clean_count": 50}
    return Timing(name=name, sm_clock_mhz=sm, memory_clock_mhz=memory, gpu=gpu, **figures)


def save(path, *timings):
    path.write_bytes(msgspec.json.encode(SavedTimings(1, list(timings))))
    return path


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([timing(101_500)], "same"),
        ([timing(102_500)], "slower"),
        ([timing(97_000)], "faster"),
        ([timing(101_500, error=0.02)], "too_noisy"),
        ([timing(None)], "no_median"),
        ([timing(0)], "no_median"),
        ([timing(110_000, sm=1800)], "clocks_differ"),
        ([timing(120_000, sm=1800)], "slower"),
        ([timing(110_000, memory=1593)], "clocks_differ"),
        ([timing(100_000, sm=1500)], "same"),
        ([timing(100_000, sm=2200)], "clocks_differ"),
        ([timing(90_000, sm=2200)], "clocks_differ"),
        ([timing(110_000, sm=None)], "clocks_unknown"),
        ([timing(100_000, gpu="Another GPU")], "different_gpus"),
        ([replace(timing(110_000), timer="host")], "different_timers"),
        ([timing(100_000, "renamed")], "only_in_base"),
        ([timing(100_000), timing(5000, "added")], "same"),
        ([timing(100_000), timing(110_000)], "too_noisy"),
    ],
)
def test_saved_timings(tmp_path, new, expected):
    assert outcome(compared(save(tmp_path / "a", timing(100_000)), save(tmp_path / "b", *new))) == expected


def test_the_worst_row_decides_and_options_narrow_it(tmp_path):
    base = save(tmp_path / "a", timing(1000, "gone"), timing(100_000, "add"), timing(100_000, "mul\x1b[2J"))
    new = save(tmp_path / "b", timing(50_000, "add"), timing(104_000, "mul\x1b[2J"))
    assert [row["verdict"] for row in compared(base, new)["rows"]] == ["slower", "unknown", "faster"]
    assert outcome(compared(base, new, "--max-slowdown", "5%")) == "only_in_base"
    assert outcome(compared(base, new, "--only", "add")) == "faster"
    assert "mul\\x1b[2J" in invoke(base, new).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gzip"])
def test_saved_timings_as_people_keep_them(tmp_path, encoding):
    base = save(tmp_path / "a", timing(100_000, "größe"))
    text = "\r\n" + json.dumps(json.loads(base.read_bytes()), indent=2, sort_keys=True, ensure_ascii=False)
    (tmp_path / "b").write_bytes(
        gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)
    )
    assert compared(base, tmp_path / "b")["rows"][0]["ratio"] == 1


def trace(path, *kernels):
    """Each is a name, the grid's x, the microseconds and the count."""
    launches = [(name, x, length_us) for name, x, length_us, count in kernels for _ in range(count)]
    events = [
        profiles.span("kernel", name, 1000 * (n + 1), length_us, grid=x and [x, 1, 1], block=[256, 1, 1])
        for n, (name, x, length_us) in enumerate(launches)
    ]
    path.write_text(profiles.trace(events))
    return path


def test_profiles_without_switches_have_a_ratio_and_no_verdict(tmp_path):
    base, new = trace(tmp_path / "a", ("k", 1, 100, 9)), trace(tmp_path / "b", ("k", 1, 110, 9))
    assert compared(base, new)["rows"][0]["ratio"] == pytest.approx(1.1)
    assert outcome(compared(base, new)) == outcome(compared(base, base)) == "untraced"
    assert outcome(compared(base, new, "--assume", "alone")) == "clocks_unknown"
    assert outcome(compared(base, new, *ASSUME_ALL)) == "slower"


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ([("k", 1, 100, 9), ("k", 8, 800, 90)], "same"),
        ([("k", 1, 100, 90), ("k", 8, 880, 9)], "slower"),
        ([("k", 1, 100, 90), ("k", 8, 800, 9), ("fill", 1, 50, 1)], "same"),
        ([("k", 1, 100, 90), ("k", 8, 800, 9), ("fill", 1, 900, 1)], "only_in_new"),
        ([("k", 1, 100, 90), ("k", 4, 800, 9)], "only_in_base"),
        ([("k", None, 100, 90), ("k", None, 800, 9)], "same"),
    ],
    ids=["another mix", "the rare one", "a small addition", "a large one", "another grid", "by name"],
)
def test_kernels_are_matched_by_configuration(tmp_path, kernels, expected):
    base = trace(tmp_path / "a", ("k", 1, 100, 90), ("k", 8, 800, 9))
    assert outcome(compared(base, trace(tmp_path / "b", *kernels), *ASSUME_ALL)) == expected


def test_a_small_kernel_that_reads_slower_is_not_left_out(tmp_path):
    base, new = (trace(tmp_path / str(us), ("k", 1, 900, 20), ("small", 1, us, 6)) for us in (5, 10))
    assert outcome(compared(base, new, "--assume", "alone")) == "clocks_unknown"


def test_a_row_of_mixed_configurations_has_no_verdict(tmp_path):
    path = trace(tmp_path / "a", *(("k", x + 1, 100, 6) for x in range(300)))
    assert outcome(compared(path, path, *ASSUME_ALL)) == "mixed_configurations"


def test_a_folder_lays_a_trace_into_its_capture(tmp_path):
    for name in ("profiled.gpuw", "profiled.json.gz"):
        shutil.copy(DATA / name, tmp_path)
    (row,) = compared(tmp_path, tmp_path)["rows"]
    assert (row["base_ns"], row["reason"]["code"]) == (None, "too_few")  # each of them was preempted


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'{"gpuwitness_timings": 1, "timings": [{"na', "is damaged"),
        (b'{"gpuwitness_timings": 2, "timings": []}', "later release"),
        (b'{"gpuwitness_timings": 1, "timings": []}', "has no timings"),
        (ALONE.read_bytes(), "give two of one kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(GpuwitnessError, match=f"bad .*{message}"):
        invoke(save(tmp_path / "good", timing(1000)), tmp_path / "bad")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([ALONE, "-"], 0, ""),
        ([ALONE, DATA / "profiled.gpuw"], 125, "has no kernels"),
        ([ALONE, ALONE, "--only", "nothing"], 125, "no name"),
        ([ALONE, ALONE, "--max-slowdown", "nan"], 125, "--max-slowdown"),
    ],
)
def test_a_failure_does_not_exit_as_slower_does(arguments, status, message):
    line = [sys.executable, "-m", "gpuwitness", "compare", *arguments]
    done = subprocess.run(line, input=BESIDE.read_bytes(), capture_output=True, check=False)
    assert done.returncode == status and message in done.stderr.decode()
