"""A synthetic GPU for tests with real source processes, a real `/proc` and real jobs.

    python -m fakes.live gpuwitness ARGUMENT...   the command line, with this GPU under its sources
    python -m fakes.live job SECONDS              a process that uses it

They meet in the folder named by `SYNTHETIC_GPU`, where a job logs when it takes and leaves the engine.
`SYNTHETIC_FAULT` is `trace:hang`, `nvml:crash` or the like, and strikes once a job is on the GPU.
So do the errors in `SYNTHETIC_XIDS`. `SYNTHETIC_CLOCKS` is the SM clock, the memory clock and NVML's
reasons while a job is there.
"""

import ctypes
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from fakes import paths
from fakes.driver import RECORD, StandInDriver, StandInNvml, World
from gpuwitness.sources.nvidia.census import NvmlSource
from gpuwitness.sources.nvidia.trace import TraceSource
from gpuwitness.sources.system import Files

ROOT = paths.ROOT
GPUWITNESS = [sys.executable, "-m", "fakes.live", "gpuwitness"]
_SAMPLE_US = 200_000


def job(seconds=0.3):
    return [sys.executable, "-m", "fakes.live", "job", str(seconds)]


def environment(folder, **more):
    path = os.pathsep.join([str(ROOT / "src"), str(ROOT)])
    return {
        **os.environ,
        "PYTHONPATH": path,
        "SYNTHETIC_GPU": str(folder),
        "XDG_STATE_HOME": str(folder),
        "XDG_CONFIG_HOME": str(folder),
        **more,
    }


def gpuwitness(folder, *arguments, **options):
    """Runs the command line to its end."""
    options = {"env": environment(folder), "capture_output": True, "text": True, "timeout": 60, **options}
    return subprocess.run([*GPUWITNESS, *map(str, arguments)], check=False, **options)


def _log():
    return Path(os.environ["SYNTHETIC_GPU"], "gpu.log")


class LiveWorld(World):
    """The newest holder has the engine and keeps it full."""

    has_pcie_counts = True

    def __init__(self, source):
        victim, _, fault = os.environ.get("SYNTHETIC_FAULT", "").partition(":")
        self._fault = fault if victim == source else None
        self._xids = [int(word) for word in os.environ.get("SYNTHETIC_XIDS", "").split()]
        self._sent = len(self._history()[0])

    def _history(self):
        """The switches as (tag, pid, time), and who holds a context."""
        switches, holders = [], []
        for line in _log().read_text().splitlines() if _log().exists() else ():
            t_ns, pid = map(int, line.split())
            before = holders[-1:]
            holders = [other for other in holders if other != pid] if pid in holders else [*holders, pid]
            if holders[-1:] != before:
                switches += [(7, pid, t_ns) for pid in before] + [
                    (6, pid, t_ns + 1000) for pid in holders[-1:]
                ]
        if holders and self._fault == "hang":
            time.sleep(3600)
        if holders and self._fault == "crash":
            ctypes.string_at(0)
        return switches, holders

    def gpu_time_ns(self):
        return time.monotonic_ns()

    def flush(self):
        news = list(enumerate(self._history()[0]))[self._sent :]
        self._sent += len(news)
        records = (
            RECORD.pack(0, 0, 0, tag, 0, n, pid, pid, 0, 255, 255, t_ns) for n, (tag, pid, t_ns) in news
        )
        return b"".join(records), 0

    def holders(self, kind):
        return [(pid, 512 << 20) for pid in self._history()[1]] if kind == "compute" else []

    def clocks(self):
        at_work = os.environ.get("SYNTHETIC_CLOCKS", "1980 2619 0x0")
        return tuple(int(word, 0) for word in at_work.split()) if self._history()[1] else (345, 2619, 0x1)

    def next_xid(self):
        return self._xids.pop(0) if self._xids and self._history()[1] else None

    def _samples(self):
        """(Unix microseconds, who is resident then, the percentage of the period that anyone was)."""
        now_us, offset_ns = time.time_ns() // 1000, time.time_ns() - time.monotonic_ns()
        switches = self._history()[0]
        times = [t_ns for _, _, t_ns in switches] + [1 << 62]
        stays = [(times[n], times[n + 1], switches[n][1]) for n in range(0, len(switches), 2)]
        for wall_us in range(now_us - now_us % _SAMPLE_US - 8 * _SAMPLE_US, now_us, _SAMPLE_US):
            t_ns = wall_us * 1000 - offset_ns
            busy_ns = sum(
                max(0, min(end, t_ns) - max(start, t_ns - _SAMPLE_US * 1000)) for start, end, _ in stays
            )
            yield (
                wall_us,
                [pid for start, end, pid in stays if start <= t_ns < end],
                min(99, busy_ns // (_SAMPLE_US * 10)),
            )

    def device_samples(self):
        return [(wall_us, percent) for wall_us, _, percent in self._samples()]

    def process_samples(self):
        return [(wall_us, pid, percent) for wall_us, resident, percent in self._samples() for pid in resident]


class LiveFiles(Files):
    """The real `/proc`, but for the driver's version and for cgroups that a test has put in `cgroup-PID`."""

    def read(self, path):
        if path == "/proc/driver/nvidia/version":
            return World.driver.encode()
        return made_up_cgroups(path) or super().read(path)

    def readlink(self, path):
        return as_on_the_host(path) or super().readlink(path)


def made_up_cgroups(path):
    made_up = path.endswith("/cgroup") and _log().with_name(f"cgroup-{path.split('/')[2]}")
    return made_up.read_bytes() if made_up and made_up.exists() else None


def as_on_the_host(path):
    """This GPU gives our own pids, even where the tests run in a container."""
    return "pid:[4026531836]" if path == "/proc/self/ns/pid" else None


def trace(**arguments):
    return TraceSource(**arguments, devices=StandInDriver(LiveWorld("trace")), files=LiveFiles())


def nvml(**arguments):
    return NvmlSource(**arguments, nvml=StandInNvml(LiveWorld("nvml")), files=LiveFiles())


def install(patch=setattr):
    """Puts this GPU under the sources that this process starts. A test passes `monkeypatch.setattr`."""
    from msgspec.structs import replace

    from gpuwitness.sources import platforms

    plan, read, readlink = platforms.plan, Files.read, Files.readlink
    patch(Files, "read", lambda self, path: made_up_cgroups(path) or read(self, path))
    patch(platforms, "plan", lambda poll: [replace(s, factory=f"fakes.live:{s.name}") for s in plan(poll)])
    patch(Files, "readlink", lambda self, path: as_on_the_host(path) or readlink(self, path))


def take_or_leave():
    """Creates this process's context, or destroys it."""
    with _log().open("a") as log:
        log.write(f"{time.monotonic_ns()} {os.getpid()}\n")


def visitor(tmp_path):
    """A shell command that visits the GPU as soon as someone else is on it."""
    return [
        "sh",
        "-c",
        f"until [ -s {tmp_path}/gpu.log ]; do sleep 0.01; done; exec {shlex.join(job(0.15))}",
    ]


def until_visited(tmp_path):
    """A job that stays on the GPU until a visitor has come and gone."""
    script = (
        "import time; from fakes import live; live.take_or_leave()\n"
        f"while len(open('{tmp_path}/gpu.log').readlines()) < 3: time.sleep(0.01)\n"
        "time.sleep(0.2); live.take_or_leave(); time.sleep(0.1)"
    )
    return [sys.executable, "-c", script]


if __name__ == "__main__":
    if sys.argv.pop(1) == "job":
        take_or_leave()
        time.sleep(float(sys.argv[1]))
        take_or_leave()
        time.sleep(0.06)  # as a real teardown does
    else:
        from gpuwitness.cli import main

        install()
        main()
