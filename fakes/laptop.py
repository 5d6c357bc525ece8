"""A synthetic laptop with runtime power management, and a monitor's sources on it."""

from fakes.driver import RECORD, StandInClock, StandInDriver, StandInFiles, StandInNvml, Task, World
from fakes.synthetic import START_NS
from gpuwitness.evidence.stream import OBSERVER, Framer
from gpuwitness.pipelines.monitor.power_saver import PowerSaver
from gpuwitness.sources.nvidia.census import NvmlSource
from gpuwitness.sources.nvidia.power import RuntimePower
from gpuwitness.sources.nvidia.trace import TraceSource
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.runner.observer import describe_host, read_clocks
from gpuwitness.sources.source import Runner
from gpuwitness.units import MS, SECOND

_XORG, _WORKER, _ADDRESS = 700, 800, "0000:01:00.0"
_POLL_NS, _IDLE_NS = 200 * MS, 10 * SECOND


class Laptop(World):
    """Xorg has a context throughout, and a worker between the seconds in `work`. Its context is made at once.

    An open GPU stays awake, as under coarse-grained power management. Its clock stands while it sleeps.
    """

    runtime_d3, control, is_kept_awake, work = "Enabled (coarse-grained)", "auto", False, (0, 0)

    def __init__(self, **facts):
        vars(self).update(facts)
        self.now_ns = self._used_ns = START_NS
        self.files, self.devices, self.nvml = _Files(self), StandInDriver(self), StandInNvml(self)
        self.seconds_asleep, self.awake_ns = set(), 0
        self._has_ended = False

    def second_of(self, unix_ns):
        return (unix_ns - self.wall_offset_ns - START_NS) // SECOND

    def pass_time(self, length_ns):
        self.now_ns += length_ns
        if self.is_kept_awake or self._works(self.now_ns) or self.devices.open_files or self.nvml.is_started:
            self._used_ns = self.now_ns
        if self.is_asleep:
            self.seconds_asleep.add((self.now_ns - START_NS) // SECOND)
        else:
            self.awake_ns += length_ns

    @property
    def is_asleep(self):
        return self.now_ns - self._used_ns >= _IDLE_NS

    def _works(self, t_ns):
        return self.work[0] * SECOND <= t_ns - START_NS < self.work[1] * SECOND

    def gpu_time_ns(self):
        return 10**18 + self.awake_ns

    def flush(self):
        if self._has_ended or not self._works(self.now_ns - _POLL_NS) or self._works(self.now_ns):
            return b"", 0
        self._has_ended = True
        return RECORD.pack(0, 0, 0, 7, 0, 0, 1, _WORKER, 0, 255, 255, self.gpu_time_ns() - MS), 0

    def tasks(self):
        worker = Task(1, START_NS + self.work[0] * SECOND - SECOND, name=b"worker")
        return {_XORG: Task(1, 0, name=b"Xorg")} | ({_WORKER: worker} if self._works(self.now_ns) else {})

    def holders(self, kind):
        workers = [(_WORKER, 512 << 20)] * self._works(self.now_ns)
        return {"graphics": [(_XORG, 4 << 20)], "compute": workers, "mps": []}[kind]

    def process_samples(self):
        return [(wall_us, _WORKER, percent) for wall_us, percent in self.device_samples() if percent]

    def device_samples(self):
        times = range(self.now_ns - 10 * _POLL_NS, self.now_ns + 1, _POLL_NS)
        return [((t_ns + self.wall_offset_ns) // 1000, 99 * self._works(t_ns - 1)) for t_ns in times]


class _Files(StandInFiles):
    def listdir(self, path):
        return [_ADDRESS] if path == "/proc/driver/nvidia/gpus" else super().listdir(path)

    def read(self, path):
        laptop, power = self._world, f"/sys/bus/pci/devices/{_ADDRESS}/power"
        text = {
            f"/proc/driver/nvidia/gpus/{_ADDRESS}/power": f"Runtime D3 status:          {laptop.runtime_d3}",
            f"{power}/control": laptop.control,
            f"{power}/runtime_status": "suspended" if laptop.is_asleep else "active",
            f"{power}/runtime_active_time": str(laptop.awake_ns // MS),
        }.get(path)
        return f"{text}\n".encode() if text else super().read(path)


def monitor(laptop, seconds):
    """The frames that a monitor would get."""
    clock, observer, orders = StandInClock(laptop), Framer(OBSERVER), []
    layers = {"files": laptop.files, "clock": clock}
    runners = [
        Runner("trace", TraceSource(_POLL_NS, devices=laptop.devices, **layers), clock),
        Runner("nvml", NvmlSource(_POLL_NS, nvml=laptop.nvml, **layers), clock),
    ]
    saver = PowerSaver(RuntimePower(laptop.files), orders.append)
    yield observer.frame(laptop.now_ns, [describe_host(Procfs(**layers)), read_clocks(clock)])
    yield from (runner.open() for runner in runners)
    for _ in range(seconds * SECOND // _POLL_NS):
        laptop.pass_time(_POLL_NS)
        sent = [runner.release(orders[0]) if orders else runner.poll() for runner in runners]
        orders.clear()
        for frame in filter(None, sent):
            saver.feed(frame)
            yield frame
