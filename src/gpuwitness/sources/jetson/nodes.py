"""The thin layer over device nodes that are read like files."""

import os

from gpuwitness.sources.system import Devices

READ_ONLY = os.O_RDONLY | os.O_NONBLOCK


class Nodes(Devices):
    """Adds reading to the ioctls."""

    def read(self, fd: int, size: int) -> bytes:
        return os.read(fd, size)

    def skip_to_end(self, fd: int) -> None:
        os.lseek(fd, 0, os.SEEK_END)
