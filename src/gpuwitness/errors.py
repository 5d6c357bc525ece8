"""Errors that a user can act on. Only `cli.main` prints them."""

NO_MORE_PROCESSES = "cannot start another process or thread; raise `ulimit -u` or the cgroup's pids.max"


class GpuwitnessError(Exception):
    """The message names the cause and, where there is one, the fix."""


class CaptureError(GpuwitnessError):
    """A capture cannot be read or written."""


class LaunchError(GpuwitnessError):
    """The job could not be started. `status` follows `env`: 127 not found, 126 not runnable."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
