"""Stand-ins for the thin layers under the Linux sources: the clock, `/proc`, the driver's ioctls and NVML.

They answer from a `World`, which may be a recording or something made up by a test.
"""

import ctypes
import errno
import mmap
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

from gpuwitness.evidence.processes import ContextKind
from gpuwitness.sources.nvidia.nvml import NOT_FOUND, NOT_SUPPORTED, GpmRates, LinkCounts, Nvml, NvmlError
from gpuwitness.sources.system import Clock, Devices, Files

UUID = "GPU-00000000-0000-0000-0000-000000000000"
RECORD = struct.Struct("<HHIBBHIIHBBQ")
VIDEO_RECORD = struct.Struct("<8xBxHIQQ8xBB6x")
"""Event, number, context, pid, GPU time, the engine's kind and its number."""
PCIE_BYTES_PER_SECOND = 32 * 10**9
OBSERVER_PID = 4_000_000
_INVALID_ARGUMENT, _NO_MEMORY, _NOT_SUPPORTED = 0x1F, 0x51, 0x56


class Task(NamedTuple):
    """A process as `/proc` shows it."""

    parent: int
    start_ns: int
    uid: int = 0
    name: bytes = b""
    cgroup: str = "/"
    has_gpu_open: bool = True
    turns: int | None = None
    """How often its main thread has run. None if its threads are not shown."""


class World:
    """A machine with one GPU on which nothing happens. Subclasses make something happen."""

    gpu_name = "Synthetic GPU"
    driver = "580.178.04"
    architecture = 0x180
    uid = 0
    host_pid_namespace = True
    bind_refusal = 0
    forbidden_minors: tuple[int, ...] = ()
    most_contiguous_bytes = 1 << 30
    now_ns = 0
    wall_offset_ns = 1_800_000_000 * 10**9
    asleep_ns = 0
    has_gpm = has_pcie_counts = False

    def gpu_time_ns(self) -> int:
        return self.now_ns + 10**18

    def flush(self) -> tuple[bytes, int]:
        """The raw records since the last flush, and how many the driver dropped before they reached us."""
        return b"", 0

    def flush_video(self) -> bytes:
        return b""

    def holders(self, kind: ContextKind) -> list[tuple[int, int]]:
        return []

    def used_bytes(self) -> int | None:
        return None

    def clocks(self) -> tuple[int | None, int | None, int | None]:
        """The SM and memory clock in MHz, and NVML's clock event reasons. None is refused."""
        return None, None, None

    def next_xid(self) -> int | None:
        """The Xid error that has waited longest. The recordings did not watch for them."""
        raise NvmlError(NOT_SUPPORTED, "NVML: Not Supported")

    def totals(self, t_ns: int) -> tuple[float, float]:
        """Up to then: the nanoseconds of graphics and compute work, and the bytes copied to the GPU."""
        return 0, 0

    def device_samples(self) -> Iterable[tuple[int, int]]:
        return []

    def process_samples(self) -> Iterable[tuple[int, int, int]]:
        return []

    def tasks(self) -> dict[int, Task]:
        return {}


class StandInClock(Clock):
    def __init__(self, world: World) -> None:
        self._world = world

    def now_ns(self) -> int:
        return self._world.now_ns

    def wall_ns(self) -> int:
        return self._world.now_ns + self._world.wall_offset_ns

    def boot_ns(self) -> int:
        return self._world.now_ns + self._world.asleep_ns

    def sleep(self, length_ns: int) -> None:
        self._world.now_ns += length_ns


class StandInFiles(Files):
    def __init__(self, world: World) -> None:
        self._world = world

    def own_pid(self) -> int:
        return OBSERVER_PID

    def read(self, path: str) -> bytes:
        if path == "/proc/driver/nvidia/version":
            return f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {self._world.driver}\n".encode()
        pid, task, rest = self._find(path)
        if rest.startswith("task/"):
            return self._thread_status(pid, task, int(rest.split("/")[1]))
        ticks = task.start_ns * os.sysconf("SC_CLK_TCK") // 10**9
        return {
            "stat": b"%d (%s) S %d %s%d 0\n" % (pid, task.name, task.parent, b"0 " * 17, ticks),
            "status": b"Uid:\t%d\t%d\nCapEff:\t%x\n" % (task.uid, task.uid, 0 if task.uid else (1 << 41) - 1),
            "cmdline": task.name,
            "cgroup": f"0::{task.cgroup}\n".encode(),
        }[rest]

    def _thread_status(self, pid: int, task: Task, tid: int) -> bytes:
        """Beside the main thread there is the driver's, which wakes ten times a second."""
        if task.turns is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        comm, turns = (
            (task.name, task.turns) if tid == pid else (b"cuda-EvtHandlr", self._world.now_ns // 10**8)
        )
        return (
            b"Name:\t%s\nState:\tS (sleeping)\nvoluntary_ctxt_switches:\t%d\nnonvoluntary_ctxt_switches:\t1\n"
            % (comm, turns)
        )

    def readlink(self, path: str) -> str:
        pid, task, rest = self._find(path)
        return {
            "": str(pid),
            "ns/pid": f"pid:[{0xEFFFFFFC if self._world.host_pid_namespace else 0xF0000123}]",
            "ns/user": f"user:[{0xEFFFFFFD}]",
            "fd/3": "/dev/nvidiactl" if task.has_gpu_open else "/dev/null",
        }[rest]

    def listdir(self, path: str) -> list[str]:
        if path == "/proc":
            return [str(pid) for pid in self._world.tasks()]
        if path.endswith("/task"):
            return [str(pid := self._find(path)[0]), str(pid + OBSERVER_PID)]
        if self._world.uid not in (0, self._find(path)[1].uid):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return ["3"]

    def _find(self, path: str) -> tuple[int, Task, str]:
        name, _, rest = path.removeprefix("/proc/").partition("/")
        if name == "self":
            return OBSERVER_PID, Task(1, 0, self._world.uid), rest
        if not name.isdigit() or not (task := self._world.tasks().get(int(name))):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return int(name), task, rest


class _EventBuffer:
    """A ring that keeps the oldest records, and its header."""

    def __init__(self, header: mmap.mmap, ring: mmap.mmap, record_bytes: int, capacity: int) -> None:
        self._header, self._ring, self._size, self.capacity = header, ring, record_bytes, capacity
        self._get = self._put = self._dropped = 0

    def fill(self, records: bytes, dropped: int = 0) -> None:
        self._dropped += dropped
        for start in range(0, len(records), self._size):
            if (self._put + 1) % self.capacity == self._get:
                self._dropped += 1
            else:
                at = self._put * self._size
                self._ring[at : at + self._size] = records[start : start + self._size]
                self._put = (self._put + 1) % self.capacity
        struct.pack_into("<II8xQ", self._header, 0, self._get, self._put, self._dropped)

    def update_get(self, get: int) -> None:
        self._get, self._dropped = get, 0
        self.fill(b"")


class StandInDriver(Devices):
    """The resource manager's ioctls. Like the real one, it refuses a structure of the wrong size."""

    MINOR = 3

    def __init__(self, world: World) -> None:
        self._world = world
        self._major = int(world.driver.partition(".")[0])
        self.open_files: dict[int, str] = {}
        self.binds = 0
        self._numbers = iter(range(100, 1 << 30))
        self._memory: dict[int, mmap.mmap] = {}
        self._mapped: dict[int, mmap.mmap] = {}
        self._buffers: dict[int, _EventBuffer] = {}
        self.switches: _EventBuffer | None = None
        self._video: _EventBuffer | None = None

    def open(self, path: str, flags: int = os.O_RDWR) -> int:
        if path not in ("/dev/nvidiactl", f"/dev/nvidia{self.MINOR}"):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        self.open_files[fd := next(self._numbers)] = path
        return fd

    def close(self, fd: int) -> None:
        del self.open_files[fd]

    def map(self, fd: int, size: int) -> mmap.mmap:
        return self._mapped[fd]

    def ioctl(self, fd: int, request: int, argument: bytearray) -> None:
        number = request & 0xFF
        sizes = {0x2A: 32, 0x2B: 32, 0x4E: 56, 200: 72 * 32, 201: 4}
        if request != 0xC0004600 | sizes[number] << 16 | number:
            raise OSError(errno.EINVAL, "Invalid argument")
        if number == 200:
            for index, minor in enumerate((self.MINOR, *self._world.forbidden_minors)):
                struct.pack_into("<B15xI36xI", argument, 72 * index, 1, 0x4100 + index, minor)
        elif number == 0x4E:
            self._mapped[struct.unpack_from("<i", argument, 48)[0]] = self._memory[argument_at(argument, 8)]
        elif number == 0x2B:
            handle, address = next(self._numbers), struct.unpack_from("<Q", argument, 16)[0]
            size = argument_at(argument, 24) if self._major >= 535 else None
            status = self._alloc(handle, argument_at(argument, 12), address, size)
            struct.pack_into("<I", argument, 8, handle)
            struct.pack_into("<I", argument, 28 if self._major >= 535 else 24, status)
        elif number == 0x2A:
            address, size = struct.unpack_from("<QI", argument, 16)
            parameters = (ctypes.c_char * size).from_address(address) if size else bytearray()
            struct.pack_into(
                "<I",
                argument,
                28,
                self._control(argument_at(argument, 4), argument_at(argument, 8), parameters),
            )

    def _alloc(self, handle: int, kind: int, address: int, size: int | None) -> int:
        wanted = {0x41: 4, 0x80: 56, 0x2080: 4, 0x90CD: 72, 0x90CE: 128 if self._major >= 545 else 120}[kind]
        if size not in (None, wanted):
            return _INVALID_ARGUMENT
        parameters = ctypes.string_at(address, wanted)
        if kind == 0x90CE:
            if (length := struct.unpack_from("<Q", parameters, 64)[0]) > self._world.most_contiguous_bytes:
                return _NO_MEMORY
            self._memory[handle] = mmap.mmap(-1, length)
        elif kind == 0x90CD:
            header, ring = (self._memory[argument_at(parameters, at)] for at in (60, 64))
            self._buffers[handle] = _EventBuffer(
                header, ring, argument_at(parameters, 16), argument_at(parameters, 20)
            )
        return 0

    def _control(self, target: int, command: int, parameters) -> int:
        sizes = {0x205: 32, 0x2080014A: 268, 0x20801701: 16, 0x20800403: 8, 0x20801238: 24, 0x20800309: 20}
        if len(parameters) != (sizes | {0x90CD0101: 8, 0x90CD0102: 8, 0x90CD0104: 0})[command]:
            return _INVALID_ARGUMENT
        if command == 0x2080014A:
            struct.pack_into("<I41s", parameters, 8, 41, UUID.encode())
        elif command == 0x20801701:
            struct.pack_into("<I", parameters, 0, self._world.architecture)
        elif command == 0x20800403:
            struct.pack_into("<Q", parameters, 0, self._world.gpu_time_ns())
        elif command == 0x20801238:
            self.binds += 1
            self.switches = self._buffers[argument_at(parameters, 0)]
            struct.pack_into("<I", parameters, 20, self._world.bind_refusal)
            return _NOT_SUPPORTED if self._world.bind_refusal else 0
        elif command == 0x90CD0104:
            self.switches.fill(*self._world.flush())
            if self._video:
                self._video.fill(self._world.flush_video())
        elif command == 0x20800309:
            self._video = self._buffers[argument_at(parameters, 0)]
        elif command == 0x90CD0102:
            self._buffers[target].update_get(argument_at(parameters, 0))
        return 0


def argument_at(data, offset: int) -> int:
    return struct.unpack_from("<I", data, offset)[0]


class StandInNvml(Nvml):
    def __init__(self, world: World) -> None:
        self._world = world
        self._gpm_ns: dict[int, int] = {}

    def start(self) -> int:
        return 1

    def driver(self) -> str:
        return self._world.driver

    def uuid(self, index: int) -> str:
        return UUID

    def name(self, index: int) -> str:
        return self._world.gpu_name

    def holders(self, index: int, kind: ContextKind) -> list[tuple[int, int]]:
        return self._world.holders(kind)

    def device_samples(self, index: int, after_us: int) -> list[tuple[int, int]]:
        return _after(self._world.device_samples(), after_us)

    def process_samples(self, index: int, after_us: int) -> list[tuple[int, int, int]]:
        return _after(self._world.process_samples(), after_us)

    def memory_bytes(self, index: int) -> tuple[int, int]:
        used = self._world.used_bytes()
        return self._not_recorded(index) if used is None else (used, 80 << 30)

    def sm_mhz(self, index: int) -> int:
        return self._recorded(self._world.clocks()[0])

    def memory_mhz(self, index: int) -> int:
        return self._recorded(self._world.clocks()[1])

    def clock_event_reasons(self, index: int) -> int:
        return self._recorded(self._world.clocks()[2])

    def next_xid(self, index: int) -> int | None:
        return self._world.next_xid()

    def _recorded(self, value: int | None) -> int:
        return self._not_recorded(0) if value is None else value

    def pcie_bytes_per_second(self, index: int) -> int:
        return PCIE_BYTES_PER_SECOND

    def gpm_rates(self, index: int) -> GpmRates | None:
        """Like the real ones, the counters are renewed every 100 ms, and are then already old."""
        if not self._world.has_gpm:
            self._not_recorded(index)
        since_ns, until_ns = (
            self._gpm_ns.get(index),
            self._world.now_ns - (self._world.now_ns + 37 * 10**6) % 10**8 - 70 * 10**6,
        )
        self._gpm_ns[index] = until_ns
        if since_ns in (None, until_ns):
            return since_ns and GpmRates(0, 0, 0)
        work_ns, size = (b - a for a, b in zip(*map(self._world.totals, (since_ns, until_ns)), strict=True))
        return GpmRates(100 * work_ns / (until_ns - since_ns), size * 10**9 / (until_ns - since_ns), 0)

    def link_counts(self, index: int) -> LinkCounts:
        if not self._world.has_pcie_counts:
            self._not_recorded(index)
        return LinkCounts(round(self._world.totals(self._world.now_ns)[1]) % 2**32, 0)

    def _not_recorded(self, index: int):
        raise NvmlError(NOT_SUPPORTED, "NVML: Not Supported")

    has_mig = is_vgpu = power_watts = power_limit_watts = temperature_celsius = _not_recorded
    energy_millijoules = _not_recorded


def _after(samples, after_us: int) -> list:
    if found := [tuple(sample) for sample in samples if sample[0] > after_us]:
        return found
    raise NvmlError(NOT_FOUND, "NVML: Not Found")
