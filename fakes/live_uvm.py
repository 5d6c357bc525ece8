"""A synthetic Unified Memory driver under the real source, and processes that use it.

python -m fakes.live_uvm gpuwitness ARGUMENT...   the command line, on the synthetic GPU of `fakes.live`
python -m fakes.live_uvm job STEP...              a process that takes the steps of `Job`

`SYNTHETIC_UVM` is JSON, with the queue's `entries` and the stand-ins' `version`, `idle` and `is_coherent`.
"""

import fcntl
import json
import mmap
import os
import sys
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "fakes.live_uvm"]


def source(**arguments):
    from fakes.uvm import StandInUvm, StandInUvmFiles
    from gpuwitness.sources.faults.source import FaultSource

    settings = json.loads(os.environ.get("SYNTHETIC_UVM", "{}"))
    version = settings.pop("version", "580.178.04")
    devices = StandInUvm(version, idle=settings.pop("idle", None))
    files = StandInUvmFiles(version, settings.pop("is_coherent", False))
    return FaultSource(**arguments, **settings, devices=devices, files=files)


def is_free(path):
    """A job locks its address space, and the lock lasts until nobody holds that open file any more."""
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)


class Job:
    def __init__(self):
        self._folder, self._opened = Path(os.environ["SYNTHETIC_GPU"]), 0

    def open(self):
        """Like CUDA, it opens the device twice and initialises one."""
        self._opened += 1
        self._path = self._folder / f"uvm-{os.getpid()}_{self._opened}"
        self._space, self._second = (os.open(f"{self._path}{x}", os.O_RDWR | os.O_CREAT) for x in ("", "mm"))
        fcntl.flock(self._space, fcntl.LOCK_EX)

    def map(self):
        os.ftruncate(self._second, 4096)
        self._mapping = mmap.mmap(self._second, 4096)

    def init(self):
        os.write(self._space, bytes(64))
        wait_for(Path(f"{self._path}.counted").exists)
        time.sleep(0.1)

    def work(self):
        from fakes.uvm import as_of_now

        os.write(self._space, as_of_now((self._folder / "entries").read_bytes()))

    def fork(self):
        if not (child := os.fork()):
            time.sleep(1.3)
            os._exit(0)
        self._child = child
        time.sleep(0.2)

    def reap(self):
        os.kill(self._child, 9)
        os.waitpid(self._child, 0)

    def close(self):
        os.close(self._space)
        os.close(self._second)

    def reopen(self):
        """Gives up the address space and makes another under the same number."""
        given_up = self._path
        self.close()
        self.open()
        wait_for(lambda: is_free(given_up))

    def gpu(self):
        from fakes import live

        live.take_or_leave()
        time.sleep(0.3)

    def linger(self):
        (self._folder / "lingering").write_text(str(os.getpid()))
        time.sleep(30)


if __name__ == "__main__":
    if sys.argv.pop(1) == "job":
        job = Job()
        for step in sys.argv[1:]:
            getattr(job, step)()
    else:
        from fakes import live
        from gpuwitness.cli import main
        from gpuwitness.sources.faults import descriptors

        live.install()
        descriptors.FACTORY = "fakes.live_uvm:source"
        main()
