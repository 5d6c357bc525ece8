"""Profiles on a capture's clock. Those of `export_of` are synthetic, but hold real switches."""

import gzip
from functools import cache

import pytest

from fakes import paths, profiles
from gpuwitness.units import MS, SECOND, US
from tests.support import recordings
from tests.support.timelines import captured, end_ns, events_of, invoke, select

KERNELS = paths.DATA / "kernels"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    @cache
    def recorded(name):
        """A capture and its stays."""
        capture = captured(tmp_path_factory.mktemp(name) / "run.gpuw", recordings.frames(name))
        return capture, select(events_of(capture), kind="stay")

    return recorded


def export_of(folder, stays, late_ns=0, rate=1.0, gpu=None, **tables):
    """As nsys would have seen these stays, had its date been `late_ns` off and its clock run at that rate."""
    zero_ns = stays[0]["start_ns"] - 5 * MS
    rows = [
        (each["driver_pid"], *(round((t_ns - zero_ns) * rate) for t_ns in (each["start_ns"], end_ns(each))))
        for each in stays
    ]
    gpus = [(0, "Synthetic GPU", gpu or stays[0]["gpu"], 0, 1 << 30)]
    tables = {"started": [(zero_ns + late_ns,)], "gpus": gpus, "switches": profiles.switches(rows)} | tables
    return profiles.write_export(folder / "profile.sqlite", **tables)


def placed(capture, profile):
    """The profile's stays, and by how much its uncertainty exceeds the capture's."""
    events = events_of(capture, profile)
    own_ns, its_ns = (
        select(events, kind="clock", file=str(each))[0]["uncertainty_ns"] for each in (capture, profile)
    )
    return select(events, kind="stay", file=str(profile)), its_ns and its_ns - own_ns


@pytest.mark.parametrize("name", ["both-saturated", "random-three", "one-10us-kernel"])
def test_shared_switches_undo_a_wrong_date_within_the_stated_bound(recorded, tmp_path, name):
    capture, stays = recorded(name)
    theirs, bound_ns = placed(capture, export_of(tmp_path, stays, late_ns=3 * SECOND + 7, rate=1 + 30e-6))
    errors_ns = [abs(a["start_ns"] - b["start_ns"]) for a, b in zip(stays, theirs, strict=True)]
    assert max(errors_ns) <= bound_ns < 5 * MS
    assert min(errors_ns) < 200 * US


def test_the_command_says_how_far_it_moved_a_profile(recorded, tmp_path):
    capture, stays = recorded("random-three")
    export = export_of(tmp_path, stays[300:900], late_ns=40 * MS)
    assert "40 ms earlier than its own date says" in invoke(capture, export, "-o", tmp_path / "out").stderr


def test_switches_date_an_export_that_has_no_date(recorded, tmp_path):
    capture, stays = recorded("random-three")
    theirs, _ = placed(capture, export_of(tmp_path, stays[300:900], started=None))
    assert [each["start_ns"] for each in theirs] == [each["start_ns"] for each in stays[300:900]]


def test_corrections_of_the_gpus_drift_do_not_hide_the_match(recorded, tmp_path):
    capture, stays = recorded("random-three")
    bent = [each | {"start_ns": each["start_ns"] + n // 400 * 60 * US} for n, each in enumerate(stays)]
    theirs, bound_ns = placed(capture, export_of(tmp_path, bent))
    assert max(abs(a["start_ns"] - b["start_ns"]) for a, b in zip(stays, theirs, strict=True)) <= bound_ns


def test_a_gpu_is_known_by_its_uuid(tmp_path):
    stays = select(events_of(capture := KERNELS / "profiled.gpuw"), kind="stay")[-300:]
    assert stays[0]["gpu"].strip("GPU-0"), "the other recordings' is blank, which an export takes for none"
    theirs, _ = placed(capture, export_of(tmp_path, stays, late_ns=MS))
    assert [each["start_ns"] for each in theirs] == [each["start_ns"] for each in stays]


def test_a_few_switches_prove_nothing(recorded, tmp_path):
    capture, stays = recorded("solo-30")
    assert placed(capture, export_of(tmp_path, stays))[1] is None


def test_another_gpus_switches_place_nothing(recorded, tmp_path):
    capture, stays = recorded("random-three")
    assert placed(capture, export_of(tmp_path, stays, gpu=profiles.UUID.format(0)))[1] is None


@pytest.mark.parametrize("name", ["both-saturated", "three-way"])
def test_a_steady_load_does_not_pass_for_an_earlier_part_of_itself(recorded, tmp_path, name):
    frames, stays = recordings.frames(name), recorded(name)[1]
    earlier = captured(tmp_path / "earlier.gpuw", frames[: len(frames) * 3 // 5])
    seen = len(select(events_of(earlier), kind="stay"))
    assert placed(earlier, export_of(tmp_path, stays[seen + 5 :]))[1] is None


@pytest.mark.parametrize("late_ns", [0, 30 * MS, -300 * MS])
def test_kernels_bound_the_error_of_a_date(recorded, tmp_path, late_ns):
    capture, stays = recorded("random-three")
    own = [each for each in select(stays, pid=stays[500]["pid"]) if each["duration_ns"] > 20 * US][100:400]
    kernels = [
        profiles.span(
            "kernel", "k", (each["start_ns"] - own[0]["start_ns"]) / US + 5, each["duration_ns"] / US - 10
        )
        for each in own
    ]
    text = profiles.trace(kernels, own[0]["pid"], baseTimeNanoseconds=own[0]["start_ns"] + late_ns)
    (trace := tmp_path / "trace.json").write_text(text)
    assert abs(late_ns) <= placed(capture, trace)[1] < abs(late_ns) + MS


def test_a_real_pytorch_trace_is_bounded_by_its_own_capture_only():
    trace = KERNELS / "profiled.json.gz"
    assert 0 < placed(KERNELS / "profiled.gpuw", trace)[1] < 50 * MS
    assert placed(KERNELS / "injected.gpuw", trace)[1] is None


def test_the_kernels_of_a_job_that_is_alone_bound_nothing():
    folder = KERNELS.with_name("blocks")
    assert placed(folder / "waves.gpuw", folder / "waves.trace.json.gz")[1] is None


def test_a_real_export_meets_the_capture_of_its_run(tmp_path):
    profile, capture = tmp_path / "run.sqlite", KERNELS / "beside-nsys.gpuw"
    profile.write_bytes(gzip.decompress((KERNELS / "beside-nsys.sqlite.gz").read_bytes()))
    theirs, bound_ns = placed(capture, profile)
    ours = [stay["start_ns"] for stay in select(events_of(capture), kind="stay")]
    errors_ns = [min(abs(stay["start_ns"] - t_ns) for t_ns in ours) for stay in theirs[1:]]
    assert len(errors_ns) > 700 and max(errors_ns) < 5 * US < bound_ns < MS
