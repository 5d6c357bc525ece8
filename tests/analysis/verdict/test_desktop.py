"""A synthetic desktop: Xorg as root, the user's browser, and the driver's watchdog."""

import pytest

from fakes.driver import KERNEL_PID, World
from fakes.scenario_evidence import frames
from fakes.scenarios import Staged
from tests.support.recordings import codes, report_of, rows


def desktop(seconds=30, duty=0.8, **facts):
    """The observer is an ordinary user, and the GPU loses records uncounted, as most GeForces do."""
    end = 1000 * seconds
    scene = Staged(end, loses_silently=True, has_gpm=False, **facts)
    scene.hold("display", bursts=[(t, 0.2) for t in range(-103, end + 200, 100)], uid=0)
    scene.hold("display", bursts=[(t, 0.4) for t in range(-61, end + 200, 250)])
    scene.hold("job", 300, end - 100, [(t, 50 * duty) for t in range(400, end - 200, 50)])
    scene.cast_watchdog(1234)
    return scene


def judged(scene):
    scene.schedule()
    return report_of(frames(scene))


@pytest.mark.parametrize("duty", [0.8, 0.02])
def test_job_beside_the_desktop_and_the_watchdog_is_exclusive(duty):
    report = judged(desktop(duty=duty))
    assert (report.verdict, codes(report)) == ("exclusive", set())
    assert [row.stays for row in rows(report, "display") if row.driver_pid == KERNEL_PID] == [5]


@pytest.mark.parametrize(("uid", "code"), [(None, "other_process"), (1001, "hidden_process")])
def test_intruder_on_the_desktop_is_contention(uid, code):
    scene = desktop()
    scene.hold("neighbour", 15_200, 15_320, uid=uid)
    report = judged(scene)
    assert (report.verdict, code in codes(report)) == ("contended", True)


def test_kernel_stays_have_no_excuse_while_the_watchdog_is_off():
    scene = desktop(3)
    scene.has_watchdog = False
    assert codes(judged(scene)) == {"kernel_context"}


def test_nor_if_the_driver_will_not_say(monkeypatch):
    monkeypatch.setattr(World, "refused_controls", ["watchdog"])
    assert codes(judged(desktop(3))) == {"kernel_context"}


@pytest.mark.parametrize(
    "bursts", [[(1234, 0.005), (4500, 0.005)], [(1234, 900)]], ids=["too soon", "too much work"]
)
def test_nor_beyond_what_the_watchdog_does(bursts):
    scene = Staged(6000)
    scene.hold("job", 300, 5900, [(3000, 100), (5000, 100)])
    scene.cast_watchdog(1234)
    assert judged(scene).verdict == "exclusive"
    scene.contexts[-1].bursts = bursts
    assert codes(judged(scene)) == {"kernel_context"}
