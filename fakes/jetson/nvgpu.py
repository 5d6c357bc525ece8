"""A stand-in for a Jetson: nvgpu's device nodes, sysfs, debugfs and the kernel log. All of it is synthetic.

It follows the driver's source, not a real board, and takes no number or layout from the code under test.
"""

import errno
import mmap
import os
import struct
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from fakes.driver import StandInFiles, Task, World
from gpuwitness.sources.jetson.nodes import Nodes
from gpuwitness.units import MS, SECOND, US

REQUEST, ACK, SAVE_END, RESTORE_START, CONTEXT_START, ENGINE_RESET = 1, 2, 3, 4, 5, 0xFE
ACK_WFI, ACK_GFXP, ACK_CTAP, ACK_CILP = 0xA, 0xB, 0xC, 0xD
ENTRY = struct.Struct("<BBHIQQ")
FIRMWARE_PERIOD_NS = SECOND // 60
_HARDWARE_RECORDS = 1024
_RAILGATE_NS = 500 * MS


class Context(NamedTuple):
    id: int
    pid: int
    """0 for one that the driver cannot place."""


class Switch(NamedTuple):
    """One hardware record. Either half may be missing."""

    stop_ns: int
    outgoing: Context | None
    start_ns: int
    incoming: Context | None
    acks: tuple[int, ...] = (ACK,)
    is_damaged: bool = False


class Client(NamedTuple):
    """A process that has nvmap open."""

    pid: int
    name: str
    from_ns: int = 0
    until_ns: int = 1 << 62
    kib: int | None = 1024
    """None for a process that has not."""
    parent: int = 1


class Jetson(World):
    """The hardware and the driver's state. `switches`, in order of time, say what the GPU does."""

    release = 32
    """32 is JetPack 4, and 35 is JetPack 5."""
    revision = 7
    """Up to R32.4 the driver opens the trace only for root."""
    has_on_bit = True
    """Xavier and Orin trace while a bit of the read index is set. The older chips have no such bit."""
    timer_hz = 31_250_000
    groups = ("video",)
    has_trace_node = has_debugfs = has_kernel_log = True
    ring_entries = 13_481
    first_number = 0
    magic = 0x7000FADE
    now_ns = 100 * SECOND

    def __init__(self, switches=(), clients=(), resident: Context | None = None, **settings) -> None:
        self.switches: list[Switch] = list(switches)
        self.clients: list[Client] = list(clients)
        self.first_resident = resident
        self.gauge: Callable[[int], int] = lambda t_ns: 0
        self.resets_ns: list[int] = []
        self.starved = range(0)
        """Times at which the driver's fetcher does not get to run."""
        self.mute = range(0)
        """Times at which the hardware records nothing, and nobody is told."""
        self.stopped = range(0)
        """Times at which our sources do not get to run."""
        self.timer_step = 0, 0
        """When the GPU's timer jumps, and by how many nanoseconds."""
        self.kernel_log: list[bytes] = []
        self.reader: Ring | None = None
        self.deadlocked = False
        self.powered_ns = -SECOND
        for name, value in settings.items():
            getattr(self, name)  # a misspelt setting would test nothing
            setattr(self, name, value)

    def ticks(self, t_ns: int) -> int:
        step_at_ns, step_ns = self.timer_step
        t_ns += step_ns * (t_ns >= step_at_ns)
        return (t_ns + 7 * SECOND) * self.timer_hz // 31_250_000 // 32 * 32

    def tasks(self) -> dict[int, Task]:
        return {
            client.pid: Task(client.parent, client.from_ns, 0, client.name.encode(), turns=0)
            for client in self.clients
            if client.from_ns <= self.now_ns < client.until_ns
        }

    def engine(self) -> tuple[str, Context | None]:
        done = bisect_right(self.switches, self.now_ns, key=lambda switch: switch.stop_ns)
        if done and self.now_ns < self.switches[done - 1].start_ns:
            return "switch", None
        resident = self.switches[done - 1].incoming if done else self.first_resident
        return "valid" if resident else "invalid", resident


class Ring:
    """What the driver keeps for its one reader."""

    def __init__(self, jetson: Jetson) -> None:
        self._jetson = jetson
        self.header = mmap.mmap(-1, mmap.PAGESIZE)
        self.entries: deque[bytes] = deque()
        self.is_open, self.is_mapped, self.enabled = True, False, 0
        self._number, self._dropped = jetson.first_number, 0
        self._is_on = False
        self._next = self._fetched_ns = 0
        self._write_header()

    @property
    def is_held(self) -> bool:
        """A mapping keeps the file open."""
        return self.is_open or (self.is_mapped and not self.header.closed)

    def enable(self) -> None:
        jetson = self._jetson
        self.enabled += 1
        if self.enabled == 1:
            self._is_on = jetson.now_ns - jetson.powered_ns < _RAILGATE_NS
            self._fetched_ns = jetson.now_ns
            self._next = bisect_right(jetson.switches, jetson.now_ns, key=lambda switch: switch.start_ns)

    def fetch(self) -> None:
        """Catches up on all that the fetcher would have done by now, and then polls."""
        jetson, now_ns = self._jetson, self._jetson.now_ns
        while self.enabled and self._fetched_ns < now_ns:
            t_ns = min(self._fetched_ns + FIRMWARE_PERIOD_NS, now_ns)
            if any(self._fetched_ns < reset_ns <= t_ns for reset_ns in jetson.resets_ns):
                self._write(ENGINE_RESET, Context(0, 0), t_ns)  # ahead of what the hardware still holds
                self._fetch_until(min(r for r in jetson.resets_ns if r > self._fetched_ns))
                self._is_on = False
            self._fetch_until(t_ns)
            self._fetched_ns = t_ns

    def _fetch_until(self, t_ns: int) -> None:
        jetson = self._jetson
        written = bisect_right(jetson.switches, t_ns, key=lambda switch: switch.start_ns)
        if self._is_on and written - self._next >= _HARDWARE_RECORDS:
            jetson.kernel_log.append(b"6,1,1,-;nvgpu: ctxsw intr0 set by ucode, timestamp buffer full\n")
            self._next = written
            self._is_on = not jetson.has_on_bit  # the driver rewrites the read index without that bit
        while self._is_on and self._next < written and t_ns not in jetson.starved:
            switch = jetson.switches[self._next]
            if switch.is_damaged:
                jetson.kernel_log.append(
                    b"4,1,1,-;nvgpu: read=3 magic_lo=00000000 magic_hi=00000000 (invalid)\n"
                )
                if jetson.release >= 35:
                    return
            elif switch.start_ns not in jetson.mute:
                self._write_record(switch)
            self._next += 1

    def _write_record(self, switch: Switch) -> None:
        third_ns = (switch.start_ns - switch.stop_ns) // 3
        outgoing = [(REQUEST, switch.stop_ns - US), *((ack, switch.stop_ns) for ack in switch.acks)]
        outgoing.append((SAVE_END, switch.stop_ns + third_ns))
        incoming = [(RESTORE_START, switch.start_ns - third_ns), (CONTEXT_START, switch.start_ns)]
        for context, steps in ((switch.outgoing, outgoing), (switch.incoming, incoming)):
            if context and (context.pid or self._jetson.release < 35):
                for tag, t_ns in steps:
                    self._write(tag, context, t_ns)

    def _write(self, tag: int, context: Context, t_ns: int) -> None:
        if len(self.entries) == self._jetson.ring_entries - 1:
            self._dropped += 1
            self._write_header()
        else:
            self.entries.append(ENTRY.pack(tag, 0, self._number % 65536, *context, self._jetson.ticks(t_ns)))
        self._number += 1

    def _write_header(self) -> None:
        jetson = self._jetson
        struct.pack_into(
            "<5I", self.header, 0, jetson.magic, 0, jetson.ring_entries, ENTRY.size, self._dropped
        )


def _error(number: int, path: str | None = None) -> OSError:
    return OSError(number, os.strerror(number), path)


class JetsonNodes(Nodes):
    """One process's view of `/dev`. Several may share a `Jetson`."""

    def __init__(self, jetson: Jetson, uid: int | None = None) -> None:
        self._jetson, self._uid = jetson, jetson.uid if uid is None else uid
        self.open_files: dict[int, str] = {}
        self._numbers = iter(range(100, 1 << 30))
        self._logged = 0

    def open(self, path: str, flags: int = os.O_RDWR) -> int:
        jetson = self._jetson
        nodes = {"/dev/nvhost-ctxsw-gpu": "ctxsw", "/dev/nvhost-ctrl-gpu": "ctrl", "/dev/kmsg": "kmsg"}
        if jetson.release >= 35:
            nodes |= {"/dev/nvgpu/igpu0/ctxsw": "ctxsw", "/dev/nvgpu/igpu0/ctrl": "ctrl"}
        kind = nodes.get(path)
        if not {"ctxsw": jetson.has_trace_node, "kmsg": jetson.has_kernel_log, "ctrl": True}.get(kind):
            raise _error(errno.ENOENT, path)
        if self._uid and {"ctxsw": "debug", "ctrl": "video"}.get(kind) not in jetson.groups:
            raise _error(errno.EACCES, path)
        if kind == "ctxsw":
            if self._uid and (jetson.release, jetson.revision) < (32, 5):
                raise _error(errno.EPERM, path)
            if jetson.reader and jetson.reader.is_held:
                raise _error(errno.EBUSY, path)
            assert flags & os.O_NONBLOCK, "a read of the empty ring would block"
            jetson.reader = self._ring = Ring(jetson)
        self.open_files[fd := next(self._numbers)] = kind
        return fd

    def close(self, fd: int) -> None:
        if self.open_files.pop(fd) == "ctxsw":
            self._jetson.deadlocked |= bool(self._ring.enabled)
            self._ring.is_open = False

    def map(self, fd: int, size: int) -> mmap.mmap:
        assert self.open_files[fd] == "ctxsw"
        self._ring.is_mapped = True
        return self._ring.header

    def ioctl(self, fd: int, request: int, argument: bytearray) -> None:
        jetson = self._jetson
        match self.open_files[fd], request, len(argument):
            case "ctrl", 0xC0104719, 16:
                jetson.powered_ns = jetson.now_ns
                struct.pack_into("<Q", argument, 0, jetson.ticks(jetson.now_ns))
            case "ctxsw", 0x4301, _:
                self._ring.enable()
            case "ctxsw", 0x4302, _:
                self._ring.enabled = max(self._ring.enabled - 1, 0)
            case "ctxsw", 0x4306, _:
                jetson.powered_ns = jetson.now_ns
                self._ring.fetch()
            case _:
                raise _error(errno.ENOTTY)

    def read(self, fd: int, size: int) -> bytes:
        if self.open_files[fd] == "ctxsw" and (entries := self._ring.entries):
            return b"".join(entries.popleft() for _ in range(min(size // ENTRY.size, len(entries))))
        if self.open_files[fd] == "kmsg" and self._logged < len(self._jetson.kernel_log):
            self._logged += 1
            return self._jetson.kernel_log[self._logged - 1]
        raise _error(errno.EAGAIN)

    def skip_to_end(self, fd: int) -> None:
        self._logged = len(self._jetson.kernel_log)


class JetsonFiles(StandInFiles):
    def __init__(self, jetson: Jetson, uid: int | None = None) -> None:
        super().__init__(jetson)
        self._jetson, self._uid = jetson, jetson.uid if uid is None else uid
        self._gpu = "/sys/devices/gpu.0" if jetson.release < 36 else "/sys/devices/platform/gpu.0"

    def read(self, path: str) -> bytes:
        jetson = self._jetson
        if path == f"{self._gpu}/load":
            return b"%d\n" % jetson.gauge(jetson.now_ns)
        if path.startswith("/sys/kernel/debug/"):
            if self._uid or not jetson.has_debugfs:
                raise _error(errno.EACCES if self._uid else errno.ENOENT, path)
            files = {"nvmap/iovmm/clients": self._clients, "gpu.0/status": self._status}
            files["gpu.0/fifo/sched"] = self._schedule
            return files[path.removeprefix("/sys/kernel/debug/")]().encode()
        fixed = {
            f"{self._gpu}/ptimer_ref_freq": "31250000\n",
            f"{self._gpu}/ptimer_src_freq": f"{jetson.timer_hz}\n",
            "/etc/nv_tegra_release": f"# R{jetson.release} (release), REVISION: {jetson.revision}.0\n",
            "/proc/device-tree/model": "Synthetic Jetson\0",
            "/proc/meminfo": "MemTotal:       32000000 kB\n",
        }
        return fixed[path].encode() if path in fixed else super().read(path)

    def readlink(self, path: str) -> str:
        return super().readlink(path).replace("/dev/nvidiactl", "/dev/nvmap")

    def listdir(self, path: str) -> list[str]:
        folders = {self._gpu: ["load", "ptimer_ref_freq", "ptimer_src_freq"], "/dev": ["nvhost-ctrl-gpu"]}
        return folders[path] if path in folders else super().listdir(path)

    def _clients(self) -> str:
        now_ns = self._jetson.now_ns
        clients = [c for c in self._jetson.clients if c.kib is not None and c.from_ns <= now_ns < c.until_ns]
        rows = [f"{'user':18} {c.name[:15]:>18} {c.pid:8} {c.kib:10}K" for c in clients]
        total = f"{'total':18} {'':18} {'':8} {sum(c.kib for c in clients):10}K"
        return "\n".join([f"{'CLIENT':18} {'PROCESS':>18} {'PID':>8} {'SIZE':>11}", *rows, total, ""])

    def _status(self) -> str:
        state, resident = self._jetson.engine()
        group, gap = _group(resident) if resident else 0, "\n" if self._jetson.release >= 35 else ""
        return (
            "511-gv11b, pid: 77, refs: 2: \nchannel status:  in use idle not busy\n"
            f"gv11b eng 0: {gap}id: {group} (tsg), next_id: 0 (tsg), ctx status: {state} {gap}\n"
            f"gv11b eng 1: {gap}id: 9 (tsg), next_id: 9 (tsg), ctx status: valid {gap}busy \n"
        )

    def _schedule(self) -> str:
        _, resident = self._jetson.engine()
        rows = [
            (500, 9, 12),
            *([(510 - n, _group(resident), resident.pid) for n in (0, 1)] if resident else []),
        ]
        return (
            "chid     tsgid    pid      timeslice  timeout  interleave graphics_preempt compute_preempt\n"
            "                            (usecs)   (msecs)\n"
        ) + "".join(
            f"{a:<8} {b:<8} {c:<8} 2048      3000     0          1        4       \n" for a, b, c in rows
        )


def _group(context: Context) -> int:
    """Nothing says that a channel group's number is that of its context in the trace."""
    return 10 + context.id % 400
