"""Runtime power management, by which a laptop turns its idle GPU off. Reading these files wakes nothing."""

import re

from gpuwitness.sources.system import Files

_GPUS = "/proc/driver/nvidia/gpus"


class RuntimePower:
    """Of all GPUs together, since any call to the driver wakes them all."""

    def __init__(self, files: Files | None = None) -> None:
        self._files = files or Files()
        try:
            self._addresses = self._files.listdir(_GPUS)
        except OSError:
            self._addresses = []

    @property
    def can_sleep(self) -> bool:
        states = (self._text(f"{_GPUS}/{address}/power") for address in self._addresses)
        is_allowed = set(self._read("control")) == {"auto"}
        return is_allowed and all(re.search(r"Runtime D3 status: *Enabled", state) for state in states)

    def sleep(self) -> tuple[str, ...] | None:
        """None unless all are asleep. Two answers are equal only if none was awake in between."""
        is_asleep = set(self._read("runtime_status")) == {"suspended"}
        return self._read("runtime_active_time") if is_asleep else None

    def _read(self, name: str) -> tuple[str, ...]:
        return tuple(self._text(f"/sys/bus/pci/devices/{each}/power/{name}") for each in self._addresses)

    def _text(self, path: str) -> str:
        try:
            return self._files.read(path).decode(errors="replace").strip()
        except OSError:
            return ""
