"""Whether `run --faults` has what it needs. Trying it would take a CUDA context, and we make none."""

from collections.abc import Iterator

from gpuwitness.doctor.findings import Finding, Fix, finding
from gpuwitness.doctor.formats import numbers
from gpuwitness.doctor.readings import Readings
from gpuwitness.sources.faults.uvm import OLDEST_DRIVER

_DEVICE = "/dev/nvidia-uvm-tools"
_OLDEST_KERNEL = (5, 6)
_USE_NSYS = Fix(
    "Nsight Systems can record them, and `gpuwitness report` reads its file:",
    ("nsys profile --cuda-um-cpu-page-faults=true --cuda-um-gpu-page-faults=true JOB",),
)


def check(readings: Readings) -> Iterator[Finding]:
    if not readings.survey.gpus:
        return
    if obstacles := [finding("page_faults", "limited", *each) for each in _obstacles(readings)]:
        yield from obstacles
    elif (copying := readings["borrowing"]).is_ok:
        yield finding("page_faults", "ok", "`run --faults` has the device and the permission that it needs.")
    else:
        yield finding("page_faults", "unknown", f"The permission could not be tried: {copying.error}.")


def _obstacles(readings: Readings) -> Iterator[tuple[str, Fix | None]]:
    device = readings[_DEVICE]
    if not device.is_ok and readings.platform != "linux":
        yield f"They cannot be counted without {_DEVICE}, which this platform lacks.", None
        return
    if device.outcome == "denied":
        yield f"They cannot be counted: we may not open {_DEVICE}.", Fix("Join the group that owns it.")
    elif not device.is_ok:
        load = Fix(
            "The first CUDA program after a boot creates it, and so does:", ("nvidia-modprobe -u -c 0",)
        )
        pass_in = Fix(f"Start the container with --device {_DEVICE}.")
        yield f"{_DEVICE} does not exist.", pass_in if readings.container else load
    driver = next((gpu.driver for gpu in readings.survey.gpus if gpu.driver), "unknown")
    if numbers(driver) < (OLDEST_DRIVER,):
        yield (
            f"They can be counted with driver {OLDEST_DRIVER} or later, and this one is {driver}.",
            _USE_NSYS,
        )
    if readings["borrowing"].outcome == "failed":
        cause = readings["borrowing"].error
        message = f"They cannot be counted: a job's file descriptor cannot be copied ({cause})."
        yield message, _allow_pidfd_getfd(readings)


def _allow_pidfd_getfd(readings: Readings) -> Fix:
    if numbers(readings.kernel) < _OLDEST_KERNEL:
        return Fix("That takes Linux 5.6 or later.")
    if (scope := readings["ptrace_scope"].text.strip()) == "3":
        return Fix("kernel.yama.ptrace_scope is 3, which forbids it even to root. Lower it, and reboot.")
    if readings.container:
        return Fix("Start the container with --cap-add SYS_PTRACE.")
    if scope == "2":
        return Fix("kernel.yama.ptrace_scope is 2: use `sudo gpuwitness run --user NAME --faults`.")
    return Fix("Allow the system call pidfd_getfd in this sandbox.")
