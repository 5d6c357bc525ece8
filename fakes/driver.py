"""Stand-ins for the thin layers under the Linux sources: the clock, `/proc`, the driver's ioctls and NVML.

They answer from a `World`, which may be a recording or something made up by a test.
"""

import ctypes
import errno
import mmap
import os
import struct
from collections import Counter
from collections.abc import Iterable, Sequence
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
KERNEL_PID = 0xFFFFFFFF
_INVALID_ARGUMENT, _NO_MEMORY, _NOT_SUPPORTED, _NOT_FOUND = 0x1F, 0x51, 0x56, 0x57
_NO_PERMISSION = 4
_CONTROLS = {
    0x205: ("id", 32),
    0x2080014A: ("uuid", 268),
    0x2080018B: ("mig", 40),
    0x20801701: ("architecture", 16),
    0x20800403: ("time", 8),
    0x20801238: ("bind", 24),
    0x20800309: ("bind_video", 20),
    0x20802209: ("watchdog", 4),
    0x90CD0101: ("enable", 8),
    0x90CD0102: ("update_get", 8),
    0x90CD0104: ("flush", 0),
}
"""Each one's name here, and the size of its parameters."""
WIDEST_LOCKS = "flush", "holders"
"""Every call takes a lock of the driver's. These take its main lock for writing, and those of all GPUs."""


def uuid_of(index: int) -> str:
    return UUID[:-1] + str(index)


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
    has_mig: bool | None = None
    has_watchdog = False
    has_nodes = True
    refused_controls: Sequence[str] = ()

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
    """The resource manager's ioctls, with a world for each GPU.

    Like the real one, it refuses a structure of the wrong size.
    """

    MINOR = 3

    def __init__(self, world: World, *others: World) -> None:
        self._world, self._worlds = world, (world, *others)
        self.calls = Counter[str]()
        self._major = int(world.driver.partition(".")[0])
        self.open_files: dict[int, str] = {}
        self.binds = 0
        self._numbers = iter(range(100, 1 << 30))
        self._memory: dict[int, mmap.mmap] = {}
        self._mapped: dict[int, mmap.mmap] = {}
        self._buffers: dict[int, _EventBuffer] = {}
        self._gpu_of: dict[int, int] = {}
        self.switches: dict[int, _EventBuffer] = {}
        self._video: dict[int, _EventBuffer] = {}
        self._bound_by: dict[int, int] = {}

    def open(self, path: str, flags: int = os.O_RDWR) -> int:
        nodes = [
            f"/dev/nvidia{self.MINOR + gpu}" for gpu, world in enumerate(self._worlds) if world.has_nodes
        ]
        if not nodes or path not in ("/dev/nvidiactl", *nodes):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        self.open_files[fd := next(self._numbers)] = path
        return fd

    def close(self, fd: int) -> None:
        del self.open_files[fd]
        for gpu in [gpu for gpu, owner in self._bound_by.items() if owner == fd]:
            for bindings in (self._bound_by, self.switches, self._video):
                bindings.pop(gpu, None)

    def map(self, fd: int, size: int) -> mmap.mmap:
        return self._mapped[fd]

    def ioctl(self, fd: int, request: int, argument: bytearray) -> None:
        number = request & 0xFF
        sizes = {0x2A: 32, 0x2B: 32, 0x4E: 56, 200: 72 * 32, 201: 4}
        if request != 0xC0004600 | sizes[number] << 16 | number:
            raise OSError(errno.EINVAL, "Invalid argument")
        if number == 200:
            minors = range(self.MINOR, self.MINOR + len(self._worlds))
            for index, minor in enumerate((*minors, *self._world.forbidden_minors)):
                struct.pack_into("<B15xI36xI", argument, 72 * index, 1, 0x4100 + index, minor)
        elif number == 0x4E:
            self._mapped[struct.unpack_from("<i", argument, 48)[0]] = self._memory[argument_at(argument, 8)]
        elif number == 0x2B:
            handle, address = next(self._numbers), struct.unpack_from("<Q", argument, 16)[0]
            size = argument_at(argument, 24) if self._major >= 535 else None
            self._gpu_of[handle] = self._gpu_of.get(argument_at(argument, 4), 0)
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
                self._control(fd, argument_at(argument, 4), argument_at(argument, 8), parameters),
            )

    def _alloc(self, handle: int, kind: int, address: int, size: int | None) -> int:
        wanted = {0x41: 4, 0x80: 56, 0x2080: 4, 0x90CD: 72, 0x90CE: 128 if self._major >= 545 else 120}[kind]
        if size not in (None, wanted):
            return _INVALID_ARGUMENT
        parameters = ctypes.string_at(address, wanted)
        if kind == 0x80:
            self._gpu_of[handle] = argument_at(parameters, 0)
        elif kind == 0x90CE:
            if (length := struct.unpack_from("<Q", parameters, 64)[0]) > self._world.most_contiguous_bytes:
                return _NO_MEMORY
            self._memory[handle] = mmap.mmap(-1, length)
        elif kind == 0x90CD:
            self._gpu_of[handle] = self._gpu_of[argument_at(parameters, 52)]
            header, ring = (self._memory[argument_at(parameters, at)] for at in (60, 64))
            self._buffers[handle] = _EventBuffer(
                header, ring, argument_at(parameters, 16), argument_at(parameters, 20)
            )
        return 0

    def _control(self, fd: int, target: int, command: int, parameters) -> int:
        (name, size), gpu = _CONTROLS[command], self._gpu_of[target]
        world = self._worlds[gpu]
        self.calls[name] += 1
        if len(parameters) != size or name in world.refused_controls:
            return _INVALID_ARGUMENT
        match name:
            case "id":
                struct.pack_into("<I", parameters, 8, argument_at(parameters, 0) - 0x4100)
            case "uuid":
                struct.pack_into("<I41s", parameters, 8, 41, uuid_of(gpu).encode())
            case "mig":
                return 0 if world.has_mig else _NOT_SUPPORTED
            case "architecture":
                struct.pack_into("<I", parameters, 0, world.architecture)
            case "time":
                struct.pack_into("<Q", parameters, 0, world.gpu_time_ns())
            case "watchdog":  # initialised and running, or disabled
                struct.pack_into("<I", parameters, 0, 0x6 if world.has_watchdog else 0x1)
            case "bind":
                self.binds += 1
                struct.pack_into("<I", parameters, 20, world.bind_refusal)
                if world.has_mig or world.bind_refusal:
                    return _NOT_FOUND if world.has_mig else _NOT_SUPPORTED
                self.switches[gpu], self._bound_by[gpu] = self._buffers[argument_at(parameters, 0)], fd
            case "bind_video":
                self._video[gpu] = self._buffers[argument_at(parameters, 0)]
            case "flush":  # of every GPU, whichever buffer is named
                for each, buffer in self.switches.items():
                    buffer.fill(*self._worlds[each].flush())
                for each, buffer in self._video.items():
                    buffer.fill(self._worlds[each].flush_video())
            case "update_get":
                self._buffers[target].update_get(argument_at(parameters, 0))
        return 0


def argument_at(data, offset: int) -> int:
    return struct.unpack_from("<I", data, offset)[0]


class StandInNvml(Nvml):
    def __init__(self, world: World, *others: World) -> None:
        self._world, self._worlds = world, (world, *others)
        self.is_started = False
        self._gpm_ns: dict[int, int] = {}

    def start(self) -> int:
        self.is_started = True
        return len(self._worlds)

    def stop(self) -> None:
        self.is_started = False

    def driver(self) -> str:
        return self._world.driver

    def uuid(self, index: int) -> str:
        return uuid_of(index)

    def name(self, index: int) -> str:
        return self._world.gpu_name

    def has_mig(self, index: int) -> bool:
        return self._recorded(self._worlds[index].has_mig)

    def holders(self, index: int, kind: ContextKind) -> list[tuple[int, int]]:
        return self._whole_gpu(index).holders(kind)

    def device_samples(self, index: int, after_us: int) -> list[tuple[int, int]]:
        return _after(self._without_mig(index).device_samples(), after_us)

    def process_samples(self, index: int, after_us: int) -> list[tuple[int, int, int]]:
        return _after(self._without_mig(index).process_samples(), after_us)

    def memory_bytes(self, index: int) -> tuple[int, int]:
        return self._recorded(self._whole_gpu(index).used_bytes()), 80 << 30

    def sm_mhz(self, index: int) -> int:
        return self._recorded(self._worlds[index].clocks()[0])

    def memory_mhz(self, index: int) -> int:
        return self._recorded(self._worlds[index].clocks()[1])

    def clock_event_reasons(self, index: int) -> int:
        return self._recorded(self._worlds[index].clocks()[2])

    def next_xid(self, index: int) -> int | None:
        return self._worlds[index].next_xid()

    def _whole_gpu(self, index: int) -> World:
        """With MIG, only a privileged caller is told about all the instances together."""
        if (world := self._worlds[index]).has_mig and world.uid:
            raise NvmlError(_NO_PERMISSION, "NVML: Insufficient Permissions")
        return world

    def _without_mig(self, index: int) -> World:
        return self._not_recorded(index) if self._worlds[index].has_mig else self._worlds[index]

    def _recorded(self, value: int | None) -> int:
        return self._not_recorded(0) if value is None else value

    def pcie_bytes_per_second(self, index: int) -> int:
        return PCIE_BYTES_PER_SECOND

    def gpm_rates(self, index: int) -> GpmRates | None:
        """Like the real ones, the counters are renewed every 100 ms, and are then already old."""
        if not (world := self._worlds[index]).has_gpm:
            self._not_recorded(index)
        since_ns, until_ns = (
            self._gpm_ns.get(index),
            self._world.now_ns - (self._world.now_ns + 37 * 10**6) % 10**8 - 70 * 10**6,
        )
        self._gpm_ns[index] = until_ns
        if since_ns in (None, until_ns):
            return since_ns and GpmRates(0, 0, 0)
        work_ns, size = (b - a for a, b in zip(*map(world.totals, (since_ns, until_ns)), strict=True))
        return GpmRates(100 * work_ns / (until_ns - since_ns), size * 10**9 / (until_ns - since_ns), 0)

    def link_counts(self, index: int) -> LinkCounts:
        if not (world := self._worlds[index]).has_pcie_counts:
            self._not_recorded(index)
        return LinkCounts(round(world.totals(world.now_ns)[1]) % 2**32, 0)

    def _not_recorded(self, index: int):
        raise NvmlError(NOT_SUPPORTED, "NVML: Not Supported")

    is_vgpu = power_watts = power_limit_watts = temperature_celsius = _not_recorded
    energy_millijoules = _not_recorded


def _after(samples, after_us: int) -> list:
    if found := [tuple(sample) for sample in samples if sample[0] > after_us]:
        return found
    raise NvmlError(NOT_FOUND, "NVML: Not Found")
