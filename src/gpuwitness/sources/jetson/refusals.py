"""Why a Jetson would not give us something, and what to do about it."""

import errno

from gpuwitness.evidence.coverage import Unavailable
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.jetson import UUID

GROUP = "gpuwitness"
"""Its members may follow the trace that root holds."""
ENDED = "has ended, or dropped us for reading too slowly"

_ONE_READER = "allows one reader, and has one that does not share with us"
_ROOT = f"Run as root, or join the group `{GROUP}` and let a gpuwitness of root's share what it sees."
_TELL_US = "Please tell us, with the first line of /etc/nv_tegra_release."
_OPENING = {
    errno.EPERM: (
        "the driver opens {path} only for root, as it does before JetPack 4.5, or a container forbids it",
        f"{_ROOT} A container needs --device, and before JetPack 4.5 --cap-add SYS_ADMIN.",
    ),
    errno.EACCES: (
        "we may not open {path}",
        f"{_ROOT} From JetPack 4.5 on, the groups `debug` and `video` are enough to see the load.",
    ),
    errno.EBUSY: (
        "{path} " + _ONE_READER,
        "End Nsight Systems or the other user's gpuwitness; `sudo fuser -v {path}` names it.",
    ),
    errno.ENOENT: (
        "{path} does not exist",
        "In a container, pass it in with --device. On JetPack 6 it appears once the GPU has been used. "
        "The device tree must not set support-gpu-tools to 0.",
    ),
    errno.ENODEV: ("this driver or chip has none", "The Nano and the TX1 need L4T 32.2 or later."),
}


class Refused(Exception):
    """The trace is not to be had this way, or not any longer."""

    def __init__(self, refusal: Unavailable) -> None:
        super().__init__(refusal.cause)
        self.refusal = refusal
        self.last_records: list[AnyRecord] = []
        """What came before the end. It can still prove contention."""


def trace(error: Exception) -> Unavailable:
    if not isinstance(error, OSError):
        return Unavailable(UUID, "trace", f"the driver's format is new to us: {error}", _TELL_US)
    if error.filename and error.errno in _OPENING:
        cause, remedy = (text.format(path=error.filename) for text in _OPENING[error.errno])
        return Unavailable(UUID, "trace", cause, remedy)
    remedy = "Look for nvgpu errors in the kernel log (dmesg)."
    return Unavailable(UUID, "trace", f"the driver failed: {error.strerror or error}", remedy)


def socket_denied(path: str) -> Unavailable:
    remedy = f"Run `sudo groupadd -f {GROUP}; sudo usermod -aG {GROUP} $USER`, log in, and restart the other."
    cause = f"another gpuwitness shares it at {path}, which we may not open"
    return Unavailable(UUID, "trace", cause, remedy)


def socket_untrusted(path: str, pid: int, uid: int) -> Unavailable:
    cause = f"{path} is served by pid {pid} of user {uid}, who is neither root nor we and could forge it"
    return Unavailable(UUID, "trace", cause, "End that process, and let root hold the trace.")


def holder_lost(why: str) -> Unavailable:
    remedy = "Try again. With a gpuwitness of root's that runs as a service, the trace never changes hands."
    return Unavailable(UUID, "trace", f"the gpuwitness that held it {why}", remedy)


def census_too(refusal: Unavailable) -> Unavailable:
    """The memory table comes the same way as the trace."""
    return Unavailable(UUID, "census", f"it came with the trace, and {refusal.cause}", refusal.remedy)


def may_pass(refusal: Unavailable) -> bool:
    """Whether it could be no more than another gpuwitness starting or ending."""
    return _ONE_READER in refusal.cause or refusal == holder_lost(ENDED)


def nvmap(path: str, error: Exception) -> Unavailable:
    if isinstance(error, PermissionError):
        return Unavailable(UUID, "census", f"only root may read {path}", _ROOT)
    if isinstance(error, OSError):
        remedy = "Mount debugfs; a container needs -v /sys/kernel/debug:/sys/kernel/debug:ro."
        return Unavailable(UUID, "census", f"{path} cannot be read ({error.strerror})", remedy)
    return Unavailable(UUID, "census", f"{path} is in a format that is new to us: {error}", _TELL_US)


def namespace() -> Unavailable:
    cause = "nvgpu gives only the host's pids, and we are in a PID namespace"
    return Unavailable(UUID, "census", cause, "Share the host's pids (docker run --pid=host).")


def load(error: Exception) -> Unavailable:
    if isinstance(error, OSError):
        cause = f"{error.filename or 'the load gauge'} cannot be read ({error.strerror})"
        remedy = "Check that tegrastats shows GR3D_FREQ, and that /sys is mounted."
        return Unavailable(UUID, "samples", cause, remedy)
    return Unavailable(UUID, "samples", str(error), _TELL_US)
