"""The self-test's checks, on synthetic machines."""

import pytest
from msgspec.structs import astuple

from fakes import selftest, synthetic
from fakes.driver import UUID as LINUX_UUID
from fakes.scheduler import H200
from fakes.wsl.etw import UUID
from fakes.wsl.machine import DENIED
from fakes.wsl.selftest import Desktop
from gpuwitness.doctor.selftest import checks
from gpuwitness.doctor.selftest.procedure import examine
from gpuwitness.doctor.selftest.trials import Seen

TIME_SLICES_MS = 0.5, 1, 1.5, 2, 2.1, 2.168, 2.5, 3, 4, 5, 8, 16


def failures(launch, method="packets"):
    return {name for name, passed in examine(UUID, method, launch, print).results.items() if not passed}


@pytest.mark.parametrize("time_slice_ms", TIME_SLICES_MS)
def test_wsl_passes_beside_chat_programs_and_with_a_fast_clock(time_slice_ms):
    assert failures(Desktop(time_slice_ms / 1000, fast=0.07)) == set()


@pytest.mark.parametrize(
    ("desktop", "method"),
    [
        (Desktop(fast=-0.07), "packets"),
        (Desktop(trouble={"hags": False}), "packets"),
        (Desktop(drawing={"chrome": 1 / 900}), "packets"),
        (Desktop(trouble={"trace_error": DENIED}), "counters"),
    ],
    ids=["a slow clock", "no hardware scheduling", "a display over its budget", "counters"],
)
def test_wsl_passes_with(desktop, method):
    assert failures(desktop, method) == set()


def changing(part, change):
    """The counters change with the packets, so that only the self-test can notice."""

    def spoil(programs):
        if part in programs:
            programs[part].work = change(programs[part].work)

    return spoil


def given_to_the_job(programs):
    if neighbour := programs.get("neighbour"):
        programs["job"].work, neighbour.work = programs["job"].work + neighbour.work, []


def shifted(work, start=0, end=0):
    return [(since + start, until + end) for since, until in work]


BROKEN = {
    "it loses events": (Desktop(trouble={"loses": (0.8, 7, 0)}), {"lone", "intrusion", "split"}),
    "it stalls": (Desktop(trouble={"trace_stalls": 0.8}), {"lone", "intrusion", "split", "windows"}),
    "it is refused": (Desktop(trouble={"windows_10": True}), {"lone", "intrusion", "split"}),
    "it lacks a third of the job's packets": (
        Desktop(spoil=changing("job", lambda work: work[::3] + work[1::3])),
        {"lone"},
    ),
    "the job's packets end late": (Desktop(spoil=changing("job", lambda w: shifted(w, 0, 0.003))), {"lone"}),
    "it lacks the neighbour": (Desktop(spoil=changing("neighbour", lambda _: [])), {"intrusion", "split"}),
    "it has the neighbour at another time": (
        Desktop(spoil=changing("neighbour", lambda work: shifted(work, -0.15, -0.15))),
        {"intrusion", "split"},
    ),
    "it gives the neighbour's packets to the job": (Desktop(spoil=given_to_the_job), {"intrusion", "split"}),
    "it lacks the intruder on Windows": (Desktop(spoil=changing("windows", lambda _: [])), {"windows"}),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_wsl_fails_where_the_trace_is_broken(fault):
    desktop, failed = BROKEN[fault]
    assert failures(desktop) == failed


@pytest.mark.parametrize(("part", "failed"), [("job", "counted"), ("windows", "windows")])
def test_wsl_fails_where_the_counters_lack_work(part, failed):
    desktop = Desktop(trouble={"trace_error": DENIED}, spoil=changing(part, lambda work: work[1::3]))
    assert failures(desktop, "counters") == {failed}


def test_linux_passes_and_measures_a_switch():
    found = examine(LINUX_UUID, "switches", selftest.launch, print)
    assert found.results == {"lone": True, "intrusion": True, "split": True}
    assert astuple(found.calibration) == pytest.approx(astuple(H200), abs=10)


def test_a_failure_offers_no_option_that_the_selftest_lacks():
    seen = Seen(LINUX_UUID, selftest.launch(LINUX_UUID, checks.INTRUSION))
    result = checks.lone_job(seen)
    assert "--allow" in seen.report.reasons[0].remedy
    assert not result.passed and "--" not in result.detail
    assert f"Pid {synthetic.OTHER}" in result.detail and "nobody else uses the GPU" in result.detail
