"""The thin layer between sources and the kernel. It holds no logic, so a recording can stand in for it."""

import fcntl
import mmap
import os
import time


class Clock:
    """The host's clocks."""

    def now_ns(self) -> int:
        return time.monotonic_ns()

    def wall_ns(self) -> int:
        return time.time_ns()

    def boot_ns(self) -> int:
        """Like `now_ns`, but it goes on counting while the machine is suspended."""
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    def sleep(self, length_ns: int) -> None:
        time.sleep(length_ns / 1e9)


class Files:
    """Pseudo-files such as those in `/proc` and `/sys`."""

    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.read()

    def readlink(self, path: str) -> str:
        return os.readlink(path)

    def listdir(self, path: str) -> list[str]:
        return os.listdir(path)

    def own_pid(self) -> int:
        return os.getpid()


class Devices:
    """Device nodes."""

    def open(self, path: str, flags: int = os.O_RDWR) -> int:
        return os.open(path, flags)

    def ioctl(self, fd: int, request: int, argument: bytearray) -> None:
        fcntl.ioctl(fd, request, argument)

    def map(self, fd: int, size: int) -> mmap.mmap:
        return mmap.mmap(fd, size, mmap.MAP_SHARED, mmap.PROT_READ)

    def close(self, fd: int) -> None:
        os.close(fd)
