"""Logs of the block probe from a real GPU, beside a capture and a PyTorch trace of the same run."""

import gzip
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest

from fakes import paths
from gpuwitness import probe
from gpuwitness.errors import GpuwitnessError
from gpuwitness.probe._log import HEADER, RECORD
from gpuwitness.units import MS, SECOND, US
from tests.support.timelines import end_ns, events_of, exported, invoke, select
from tests.support.trace_processor import query

DATA = paths.DATA / "blocks"
CAPTURE, PROFILE = DATA / "waves.gpuw", DATA / "waves.trace.json.gz"
WAVES, CUPY = DATA / "waves.blocks", DATA / "cupy.blocks"
COUNT_AT, UUID_AT = 16, 24


def changed(folder, change):
    """A copy of CuPy's log. `change` gets its bytes and its records."""
    data = np.fromfile(CUPY, np.uint8)
    change(data, data[HEADER.size :].view(RECORD))
    data.tofile(folder / "changed.blocks")
    return folder / "changed.blocks"


def test_one_more_block_makes_one_more_wave():
    events = events_of("--blocks", WAVES)
    waves = []
    for launch in select(events, kind="launch"):
        blocks = select(events, kind="block", launch=launch["launch"])
        assert {block["detail"] for block in blocks} == {f"{x} 0 0" for x in range(launch["count"])}
        waves.append(Counter(round((block["start_ns"] - launch["start_ns"]) / MS) for block in blocks))
    assert waves == [{0: 264, 1: 264, 2: 264}, {0: 264, 1: 264, 2: 264, 3: 1}]


@pytest.mark.parametrize(("log", "name"), [(WAVES, "spin"), (CUPY, "cupy")])
def test_a_capture_places_blocks_inside_the_profilers_kernels(log, name):
    events = events_of(CAPTURE, PROFILE, "--blocks", log)
    (clock,), stay = select(events, kind="clock", file=str(log)), select(events, kind="stay")[-1]
    kernels = [each for each in select(events, kind="kernel") if each["name"].startswith(name)]
    assert clock["gpu"] == stay["gpu"]
    for launch, kernel in zip(select(events, kind="launch"), kernels, strict=True):
        assert 0 < kernel["duration_ns"] - launch["duration_ns"] < 2 * US
        assert abs(launch["start_ns"] - kernel["start_ns"]) < clock["uncertainty_ns"] < 50 * US
        assert stay["start_ns"] < launch["start_ns"] < end_ns(launch) < end_ns(stay)


def test_logs_may_be_compressed_or_joined_and_each_counts_once(tmp_path):
    def blocks(*logs):
        events = events_of(*(word for log in logs for word in ("--blocks", log)))
        return sorted((each["start_ns"], each["sm"]) for each in select(events, kind="block"))

    (joined := tmp_path / "both.gz").write_bytes(gzip.compress(CUPY.read_bytes() + WAVES.read_bytes()))
    assert blocks(joined) == blocks(joined, WAVES) == sorted(blocks(CUPY) + blocks(WAVES))


def test_perfetto_has_a_lane_for_each_sm(tmp_path):
    (lanes,) = query(
        exported(tmp_path / "waves.pftrace", CAPTURE, "--blocks", WAVES),
        """SELECT track.name, count(*), sum(dur) FROM slice JOIN track ON track.id = track_id
        WHERE category = 'block' GROUP BY 1""",
    )
    names, counts, durations = zip(*lanes, strict=True)
    records = np.fromfile(WAVES, RECORD, offset=HEADER.size)
    assert set(names) == {f"SM {n}" for n in range(132)}
    assert (sum(counts), sum(durations)) == (792 + 793, (records["end_ns"] - records["start_ns"]).sum())


def an_hour_later(data, records):
    records["start_ns"] += 3600 * SECOND
    records["end_ns"] += 3600 * SECOND


def on_another_gpu(data, records):
    data[UUID_AT] = 1


@pytest.mark.parametrize("change", [an_hour_later, on_another_gpu])
def test_a_capture_of_something_else_does_not_place_them(tmp_path, change):
    log = changed(tmp_path, change)
    assert (
        select(events_of(CAPTURE, "--blocks", log), kind="clock", file=str(log))[0]["uncertainty_ns"] is None
    )
    assert "is on the GPU's own clock" in invoke(CAPTURE, "--blocks", log, "-o", tmp_path / "out").stderr


def test_missing_blocks_are_gaps(tmp_path):
    def spoil(data, records):
        data[COUNT_AT] += 7
        records["end_ns"][:2] = 0

    events = events_of("--blocks", changed(tmp_path, spoil))
    assert {gap["name"]: gap["detail"] for gap in select(events, kind="gap")} == {
        "blocks_lost": "the log had no room for 7 blocks",
        "blocks_unfinished": "2 blocks had not ended when it was saved",
    }
    assert select(events, kind="launch")[0]["detail"] == "58 recorded, of a grid of 60"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"start,end\n", "is not a log of the block probe"),
        (b"GWBLOCK2", "upgrade gpuwitness"),
        (CUPY.read_bytes()[:30], "is cut off"),
        (CUPY.read_bytes()[:-1], "is cut off"),
        (CUPY.read_bytes()[:-64] + b"\xff" * 64, "is damaged"),
        (probe.new_log(5).tobytes(), "holds no finished block"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_bad_log_is_refused(tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(GpuwitnessError, match=message):
        invoke("--blocks", tmp_path / "bad", "-o", tmp_path / "out")


def test_python_makes_the_same_empty_log_as_the_header():
    made = probe.new_log(792 + 793, select(events_of(CAPTURE), kind="stay")[0]["gpu"])
    recorded = np.fromfile(WAVES, np.uint8)
    recorded[COUNT_AT:UUID_AT] = recorded[HEADER.size :] = 0
    assert np.array_equal(made, recorded)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_example_compiles_as_its_comment_says(tmp_path):
    example, folder = (
        paths.ROOT / "examples" / "waves.cu",
        invoke("--include-dir").stdout.strip(),
    )
    line = ["nvcc", "--ptx", "-Werror=all-warnings", f"-I{folder}", example, "-o", tmp_path / "waves.ptx"]
    subprocess.run(line, check=True)
    assert "%smid" in (tmp_path / "waves.ptx").read_text()
