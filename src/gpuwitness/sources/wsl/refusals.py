"""Why Windows would not give us something, and what to do about it."""

from typing import NamedTuple

_ACCEPT_SAMPLED = "`--accept sampled` settles for the counters, which miss short work."
_ACCESS_DENIED, _BUSY, _NO_RESOURCES = 5, 170, 1450
_NO_COUNTER_SET = 0xC0000BB8


class Refusal(NamedTuple):
    """A cause and its remedy."""

    cause: str
    remedy: str


NO_CARDS = Refusal(
    "nvidia-smi lists no GPU in this distro", "Update NVIDIA's Windows driver, and run gpuwitness doctor."
)
AMBIGUOUS_ADAPTER = Refusal(
    "we cannot tell which Windows adapter this GPU is, since none or several have its PCI address",
    "Turn off virtual display adapters in Device Manager, or send us `gpuwitness doctor --bundle FILE`.",
)
NO_GUEST_EVENTS = Refusal(
    "Windows' trace does not name the processes inside WSL, as on Windows 10",
    f"Use Windows 11. {_ACCEPT_SAMPLED}",
)
NO_RUNDOWN = Refusal("Windows' trace did not list what was on the GPU before it began", _ACCEPT_SAMPLED)


def no_interop(error: OSError) -> Refusal:
    return Refusal(
        f"powershell.exe cannot be started from here ({error.strerror})",
        "Run gpuwitness in the distro and make `docker run` the job. There, check [interop] in "
        "/etc/wsl.conf, and run `wsl --update`.",
    )


def no_observer(cause: str) -> Refusal:
    return Refusal(cause, "Check that `powershell.exe -Command 'Add-Type \"class A {}\"'` is allowed to run.")


def observer_lost(cause: str) -> Refusal:
    return Refusal(cause, "Try again. If it recurs, send us `gpuwitness doctor --bundle FILE`.")


def no_probe(error: OSError) -> Refusal:
    return Refusal(f"we cannot open {error.filename} ({error.strerror})", "Run `wsl --update`.")


def trace(code: int) -> Refusal:
    if code == _ACCESS_DENIED:
        return Refusal(
            "Windows shows it only to the group Performance Log Users",
            "In an administrator's PowerShell run `Add-LocalGroupMember -SID S-1-5-32-559 -Member "
            f"YOUR_NAME`, then sign out and in. {_ACCEPT_SAMPLED}",
        )
    if code in (_BUSY, _NO_RESOURCES):
        return Refusal("too many traces are running on Windows", "End one: `logman query -ets` lists them.")
    return Refusal(f"Windows refused it with error {code}", _ACCEPT_SAMPLED)


def counters(code: int) -> Refusal:
    if code == _NO_COUNTER_SET:
        return Refusal("Windows has no GPU Engine counters", "Rebuild them as an administrator: lodctr /R")
    return Refusal(
        f"Windows refused its GPU counters with error 0x{code:08X}",
        "Use an interactive logon, or join the group Performance Monitor Users.",
    )
