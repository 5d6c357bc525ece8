"""What the doctor makes of the sources' word, on Linux, in containers and on a Jetson."""

import pytest
from msgspec.structs import replace

from fakes import machines, replay
from fakes.machines import DENIED, GPU, KINDS, SEEING, advice
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.doctor.checks import diagnose
from gpuwitness.doctor.gather import survey_of
from gpuwitness.evidence.coverage import Coverage, SourceFailed, Unavailable
from gpuwitness.evidence.machine import Gpu, SelftestOutcome
from gpuwitness.evidence.stream import OBSERVER, Frame
from gpuwitness.views import doctor
from tests.support import recordings


@pytest.fixture
def machine():
    return machines.linux()


def recorded(name, **changes):
    """The real sources, on a real recording."""
    recording = recordings.recording(name)
    world = replay.RecordedWorld(recording)
    vars(world).update(changes)
    return survey_of(Analysis.of(replay.frames(recording, world)))


def test_root_on_the_host_lacks_only_the_selftest(machine):
    survey = recorded("solo-saturated", uid=0, host_pid_namespace=True)
    statuses = {each.check: each.status for each in machine.findings(survey)}
    assert statuses.pop("selftest") == "unknown"
    assert set(statuses.values()) == {"ok"}
    assert statuses.keys() >= {"trace", "other_users", "process_lists", "load_samples", "page_faults"}


def test_an_ordinary_user_is_sent_to_sudo(machine):
    found = machine.finding("other_users", recorded("other-user"))
    assert found.status == "limited"
    assert "sudo" in advice(found)


def test_a_container_is_told_to_share_pids(machine):
    survey = recorded("container-alone", uid=0)
    assert "--pid=host" in advice(machine.finding("other_users", survey))
    assert machine.finding("process_lists", survey).status == "limited"


def test_a_refused_trace_comes_with_the_sources_remedy(machine):
    found = machine.finding("trace", recorded("solo-saturated", bind_refusal=5))
    assert found.status == "failed"
    assert "Ask its administrator" in advice(found)


def test_a_source_that_died_covers_nothing(machine):
    frames = [
        Frame("trace", 0, 1, [GPU, Coverage(GPU.uuid, "trace")]),
        Frame(OBSERVER, 0, 2, [SourceFailed("trace", "died of signal 11")], last=True),
    ]
    survey = survey_of(Analysis.of(frames))
    assert "died of signal 11" in machine.finding("sources", survey).message
    assert machine.finding("trace", survey).status == "failed"
    assert machine.finding("other_users", survey).status == "unknown"


def test_gpus_that_fare_alike_share_a_finding(machine):
    gpus = tuple(Gpu(f"GPU-{n}", index=n, mig=n == 1) for n in range(3))
    survey = replace(SEEING, gpus=gpus, coverage=tuple(Coverage(g.uuid, k) for g in gpus for k in KINDS))
    diagnosis = diagnose(machine.readings(survey))
    traces = [(each.status, each.gpus) for each in diagnosis.findings if each.check == "trace"]
    assert traces == [("ok", ("GPU-0", "GPU-2")), ("failed", ("GPU-1",))]
    text = doctor.render(diagnosis)
    assert "GPU 0, 2: It opens" in text
    assert "GPU 1: The GPU is split into MIG" in text


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({}, "ok"),
        ({"passed": False}, "failed"),
        ({"driver": "570.1"}, "unknown"),
        ({"kernel": "6.5.0"}, "unknown"),
        ({"gpu": "GPU-other"}, "unknown"),
    ],
)
def test_a_selftest_holds_for_one_gpu_driver_and_kernel(machine, changes, status):
    outcome = replace(SelftestOutcome(GPU.uuid, GPU.driver, machine.release, True, 10**18), **changes)
    assert machine.finding("selftest", replace(SEEING, selftests=(outcome,))).status == status


def test_hidepid_matters_without_the_capability(machine):
    machine.files["/proc/mounts"] = "proc /proc proc rw,hidepid=invisible 0 0\n"
    assert machine.finding("other_users").status == "limited"
    machine.files["/proc/self/status"] = "CapEff:\t000001ffffffffff\n"
    assert machine.finding("other_users").status == "ok"


@pytest.mark.parametrize(
    ("release", "files", "words"),
    [
        ("5.4.0", {}, "Linux 5.6"),
        ("6.8.0", {"/.dockerenv": ""}, "--cap-add SYS_PTRACE"),
        ("6.8.0", {"/proc/sys/kernel/yama/ptrace_scope": "2\n"}, "sudo gpuwitness run"),
        ("6.8.0", {"/proc/sys/kernel/yama/ptrace_scope": "3\n", "/.dockerenv": ""}, "even to root"),
    ],
)
def test_why_page_faults_are_refused(machine, release, files, words):
    machine.release, machine.programs["borrowing"] = release, (1, "", "Operation not permitted")
    machine.files |= files
    assert words in advice(machine.finding("page_faults"))


def test_page_faults_need_their_device(machine):
    machine.files["/dev/nvidia-uvm-tools"] = DENIED
    assert "may not open" in machine.finding("page_faults").message
    del machine.files["/dev/nvidia-uvm-tools"]
    assert "nvidia-modprobe" in advice(machine.finding("page_faults"))


@pytest.mark.parametrize("driver", ["470.256.02", None])
def test_page_faults_need_a_driver_that_we_know(machine, driver):
    survey = replace(SEEING, gpus=(replace(GPU, driver=driver),))
    assert "nsys profile" in advice(machine.finding("page_faults", survey))


def test_page_faults_are_tried_on_any_later_driver(machine):
    survey = replace(SEEING, gpus=(replace(GPU, driver="615.71.09"),))
    assert machine.finding("page_faults", survey).status == "ok"


def test_a_half_upgraded_driver(machine):
    machine.programs["nvidia-smi"] = (18, "Failed to initialize NVML: Driver/library version mismatch\n", "")
    assert machine.finding("nvidia_smi").remedy.startswith("Reboot.")


def test_a_container_without_the_utility_libraries(machine):
    machine.variables = {"KUBERNETES_SERVICE_HOST": "192.0.2.1", "NVIDIA_DRIVER_CAPABILITIES": "compute"}
    assert "lacks utility" in machine.finding("container").message


def test_a_jetson(machine):
    machine.files = {
        "/proc/device-tree/model": "NVIDIA Jetson Nano Developer Kit\0",
        "/proc/device-tree/compatible": "nvidia,jetson-nano\0nvidia,tegra210\0",
    }
    survey = replace(
        SEEING, coverage=(), refusals=(Unavailable(None, "trace", "it needs root", "Use sudo."),)
    )
    found = {each.check: each for each in machine.findings(survey)}
    assert "Jetson backend has never been run on real hardware" in found["backend"].message
    assert found["board"].message == "NVIDIA Jetson Nano Developer Kit with an unknown release of L4T."
    assert (found["trace"].status, found["trace"].remedy) == ("failed", "Use sudo.")
    assert "no run is `exclusive`" in found["selftest"].message
    assert "nvidia_smi" not in found
