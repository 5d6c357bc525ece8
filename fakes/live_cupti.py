"""`run --kernels` with the real library, on a synthetic CUPTI and the synthetic GPU of `fakes.live`.

    python -m fakes.live_cupti gpuwitness ARGUMENT...
    python -m fakes.live_cupti job STEP...

`SYNTHETIC_LIBRARIES` names the folder that `build_all` has filled.
"""

import ctypes
import glob
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from fakes import paths
from gpuwitness.sources.kernels import build
from gpuwitness.units import MS

COMMAND = [sys.executable, "-m", "fakes.live_cupti"]
ROOT = paths.ROOT
NATIVE = build.LIBRARY.with_name("native")
NVTX_HEADERS = glob.glob("/usr/local/cuda*/include/nvtx3/nvToolsExt.h")
KERNEL, COPY, MEMSET, PEER_COPY = 10, 1, 2, 22
RUNTIME, GET_LAST_ERROR, GRAPH_LAUNCH = 2, 10, 311
GRAPH_CALL_NS = MS
"""A graph's call returns this long after its first kernel has started."""


def build_all(folder):
    """CUPTI is in a folder of its own, where the loader does not look."""
    assert build.build(folder / "library.so") is None
    (folder / "cupti").mkdir()
    standin, cupti = ROOT / "fakes" / "cupti.c", folder / "cupti" / "libcupti.so.13"
    lines = [
        [standin, "-DDRIVER", "-o", folder / "libcuda.so.1", "-Wl,-soname,libcuda.so.1"],
        [standin, "-o", cupti, "-Wl,-soname,libcupti.so.13"],
        [standin.with_name("cupti_profiler.c"), cupti, "-o", folder / "profiler.so", "-Wl,-z,now,-z,relro"],
    ]
    for header in NVTX_HEADERS[:1]:
        source = standin.with_name("cupti_nvtx_job.c")
        lines.append([source, "-I", Path(header).parents[1], "-o", folder / "nvtx.so"])
    for line in lines:
        subprocess.run(["cc", "-shared", "-fPIC", "-pthread", "-I", NATIVE, *line, "-ldl"], check=True)


class Job:
    """Each method is a step."""

    def __init__(self):
        self.folder = Path(os.environ["SYNTHETIC_LIBRARIES"])

    @property
    def cupti(self):
        return ctypes.CDLL(str(self.folder / "cupti" / "libcupti.so.13"))

    def init(self):
        assert ctypes.CDLL(str(self.folder / "libcuda.so.1")).cuInit(0) == 0
        self.context()
        time.sleep(0.15)

    def context(self):
        with Path(os.environ["SYNTHETIC_GPU"], "gpu.log").open("a") as log:
            log.write(f"{time.monotonic_ns()} {os.getpid()}\n")

    def unseen(self):
        """In place of `init`: no trace and no list shows this process."""
        self.context = lambda: None
        self.init()

    def launch(self, kind=KERNEL, count=1, length_ns=20 * MS):
        start_ns = time.time_ns()
        time.sleep(length_ns / 1e9)
        times = map(ctypes.c_uint64, (start_ns, start_ns + length_ns))
        self.cupti.standin_launch(kind, *times, count)

    def queued(self):
        """From here on, work starts 2 ms after its call has returned."""
        ctypes.c_int64.in_dll(self.cupti, "standin_wait_ns").value = 2 * MS

    def blocking(self):
        """A copy whose call returns after it has ended."""
        ctypes.c_int64.in_dll(self.cupti, "standin_wait_ns").value = -4 * MS
        self.launch(COPY, length_ns=3 * MS)

    def set_date(self):
        ctypes.c_int64.in_dll(self.cupti, "standin_clock_step_ns").value = 5 * MS

    def peer_copy(self):
        self.launch(PEER_COPY, length_ns=MS)

    def transfers(self):
        self.launch(COPY, length_ns=3 * MS)
        self.launch(MEMSET, length_ns=2 * MS)

    def graph(self):
        """One launch that fills more than a buffer: 20 ms of kernels, 10 ms of nothing, and 20 ms more."""
        graph, launch = (
            ctypes.c_uint32.in_dll(self.cupti, f"standin_{name}") for name in ("graph", "launch_id")
        )
        graph.value, launch.value = 7, launch.value + 1
        start_ns = time.time_ns()
        time.sleep(0.05)
        for offset_ns, count in ((0, 2000), (30 * MS, 1)):
            times = map(ctypes.c_uint64, (start_ns + offset_ns, start_ns + offset_ns + 20 * MS))
            self.cupti.standin_launch(KERNEL, *times, count)
        graph.value = 0
        self.cupti.standin_call(RUNTIME, GET_LAST_ERROR, ctypes.c_uint64(start_ns - MS))
        self.cupti.standin_call(RUNTIME, GRAPH_LAUNCH, ctypes.c_uint64(start_ns + GRAPH_CALL_NS))

    def many(self):
        self.launch(count=100_000, length_ns=1000)

    def flood(self):
        self.launch(count=2_000_000, length_ns=1000)

    def unfinished(self):
        self.cupti.standin_launch(KERNEL, ctypes.c_uint64(0), ctypes.c_uint64(0), 3)

    def pause(self):
        time.sleep(0.4)

    def fork(self):
        assert os.waitpid(os.fork() or sys.exit(), 0)[1] == 0

    def vanish(self):
        self.context()
        os._exit(0)

    def terminate(self):
        self.context()
        signal.raise_signal(signal.SIGTERM)

    def reuse_descriptors(self):
        """As a daemon might: the library must not write into what now has its socket's number."""
        import socket

        os.closerange(3, 64)
        pairs = [socket.socketpair() for _ in range(8)]
        self.launch()
        self.pause()
        for end in (end for pair in pairs for end in pair):
            end.send(b"!")
        assert all(end.recv(100) == b"!" for pair in pairs for end in pair)

    def load_profiler(self):
        assert self.cupti
        self.profiler = ctypes.CDLL(str(self.folder / "profiler.so"))

    def profile(self):
        self.profiler.start()
        self.end_profile()

    def subscribe(self):
        self.profiler.start_v2(1)

    def subscribe_alone(self):
        self.profiler.start_v2(0)

    def end_profile(self):
        self.launch(count=5)
        time.sleep(0.25)  # long enough for a flush that it did not ask for
        assert self.profiler.stop() == 5

    def __getattr__(self, name):
        """`nvtx_push` is the function `push` of cupti_nvtx_job.c."""
        return ctypes.CDLL(str(self.folder / "nvtx.so"))[name.removeprefix("nvtx_")]

    def annotate(self):
        import nvtx

        with nvtx.annotate("outer"), nvtx.annotate("inner", domain="mine"):
            nvtx.end_range(nvtx.start_range("apart"))

    def go_on_in_child(self):
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    def wait(self):
        print(flush=True)
        sys.stdin.readline()


if __name__ == "__main__":
    if sys.argv.pop(1) == "job":
        job = Job()
        for step in sys.argv[1:]:
            getattr(job, step)()
        job.context()
        time.sleep(0.06)
    else:
        from fakes import live
        from gpuwitness.cli import main

        live.install()
        build.LIBRARY = Path(os.environ["SYNTHETIC_LIBRARIES"], "library.so")
        main()
