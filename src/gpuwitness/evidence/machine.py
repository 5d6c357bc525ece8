"""The machine and its GPUs."""

import msgspec

from gpuwitness.evidence.record import Count, Date, Record, Time


class Host(Record, tag="host", frozen=True):
    """Where the observer ran. Always the first record."""

    hostname: str
    boot_id: str
    kernel: str
    uid: int
    shares_driver_pids: bool
    """Whether the observer numbers processes as the driver does. False in a PID namespace."""
    version: str


class HostClock(Record, tag="host_clock", frozen=True):
    """The host's clocks at one instant. They drift apart in a suspend or when the date is set."""

    t_ns: Time
    wall_ns: Date
    boot_ns: Time


class Gpu(Record, tag="gpu", frozen=True):
    """Several sources may describe one GPU; each fills in what it knows."""

    uuid: str
    name: str | None = None
    index: int | None = None
    minor: int | None = None
    driver: str | None = None
    mig: bool | None = None
    vgpu: bool | None = None
    watchdog: bool | None = None
    """The driver's watchdog runs, and did whenever the trace showed a context of the kernel's."""

    @property
    def place_in_order(self) -> tuple[bool, int | None, str]:
        return self.index is None, self.index, self.uuid


class Gauges(Record, tag="gauges", frozen=True):
    """One reading of a GPU's memory, power, energy and temperature."""

    gpu: str
    t_ns: Time
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    temperature_celsius: float | None = None
    energy_millijoules: Count | None = None
    """Since the driver was loaded."""


class XidErrors(Record, tag="xid_errors", frozen=True):
    """The errors that the driver has reported for a GPU since the last of these records."""

    gpu: str
    valid_ns: Time
    """For this long after the frame, silence means that there was none."""
    xids: tuple[Count, ...] = ()


class Calibration(msgspec.Struct, frozen=True):
    """How one GPU switches contexts."""

    slice_ns: Time
    """The length of a stay that is cut off as soon as its time slice is used up."""
    entry_ns: Time
    """The part of every stay that is not work."""
    exit_ns: Time
    """What a stay loses on top of that when it is cut off at work."""


class SelftestOutcome(Record, tag="selftest", frozen=True):
    """The last `gpuwitness selftest` on this machine. It holds for one GPU, driver and kernel."""

    gpu: str
    driver: str | None
    kernel: str
    passed: bool
    wall_ns: Date
    calibration: Calibration | None = None
    sampled: bool = False
    """There was no trace to test, so it does not vouch for one."""


class TraceCheck(Record, tag="trace_check", frozen=True):
    """This GPU's trace has shown a switch that we caused, with this driver and kernel."""

    gpu: str
    driver: str | None
    kernel: str
