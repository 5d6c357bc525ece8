"""The GPUs and processes that an export's rows refer to."""

from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import NamedTuple

from gpuwitness.evidence.engine import HIDDEN_PID
from gpuwitness.evidence.machine import Gauges, Gpu
from gpuwitness.evidence.processes import Process
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.storage.nsys.export import PID, Export
from gpuwitness.storage.profile import START_NS, stand_in_uuid

_DEVICE_BITS = 16
_GPUS = "TARGET_INFO_GPU"


def owner_sql(device: str = "deviceId") -> str:
    """A process and its CUDA device as one number."""
    return f"({PID} << {_DEVICE_BITS} | (ifnull({device}, 0) & {(1 << _DEVICE_BITS) - 1}))"


class Device(NamedTuple):
    """A GPU as the export describes it."""

    gpu: Gpu
    memory_bytes: int | None = None
    cuda_number: int | None = None


class Targets:
    """An export lists every process and GPU of the machine. Only those that a row names are introduced."""

    def __init__(self, export: Export) -> None:
        self.names = _process_names(export)
        self._devices = _devices(export)
        mapped = export.integers("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"])
        self._gpu_ids = {(pid, number): gpu_id for pid, number, gpu_id in mapped}
        self._old_names = dict(export.select("TARGET_INFO_CUDA_GPU", "deviceId, name"))
        self._introduced: set[int | str] = set()

    def by_id(self, gpu_id: int) -> Device:
        return self._devices.get(gpu_id) or Device(Gpu(stand_in_uuid(gpu_id), index=gpu_id))

    def owner(self, owner: int) -> tuple[int, Device]:
        """A row's `deviceId` is the process's own number for the GPU, which need not be the export's."""
        pid, number = divmod(owner, 1 << _DEVICE_BITS)
        if (gpu_id := self._gpu_ids.get((pid, number))) is not None:
            return pid, self.by_id(gpu_id)
        # Windows lists other makers' adapters as CUDA device 0 too, but without memory.
        real = [device for device in self._devices.values() if device.memory_bytes != 0]
        found = real if len(real) == 1 and number == 0 else [d for d in real if d.cuda_number == number]
        if len(found) == 1:
            return pid, found[0]
        return pid, Device(Gpu(stand_in_uuid(number), _text(self._old_names.get(number)), number))

    def introduce(self, pid: int | None = None, device: Device | None = None) -> Iterator[AnyRecord]:
        """Their records, the first time."""
        if pid is not None and pid != HIDDEN_PID and self._is_new(pid):
            yield Process(pid, start_ticks=0, start_ns=0, name=self.names.get(pid))
        if device and self._is_new(device.gpu.uuid):
            yield device.gpu
            if device.memory_bytes:
                yield Gauges(device.gpu.uuid, START_NS, memory_total_bytes=device.memory_bytes)

    def _is_new(self, key: int | str) -> bool:
        is_new = key not in self._introduced
        self._introduced.add(key)
        return is_new


def _devices(export: Export) -> dict[int, Device]:
    wanted = ("id", "name", "uuid", "totalMemory", "cuDevice")
    devices = {}
    columns = ", ".join(export.column(_GPUS, column) for column in wanted)
    for gpu_id, name, uuid, memory, number in export.select(_GPUS, columns):
        if isinstance(gpu_id, int):
            digits = (_text(uuid) or "").removeprefix("GPU-")
            gpu = Gpu(f"GPU-{digits}" if digits.strip("0-") else stand_in_uuid(gpu_id), _text(name), gpu_id)
            devices[gpu_id] = Device(gpu, memory if isinstance(memory, int) else None, number)
    return devices


def _process_names(export: Export) -> dict[int, str]:
    """Without a list of processes, a main thread's name will do. A directory may give away a user's name."""
    is_main = "globalTid & 0xFFFFFF = globalTid >> 24 & 0xFFFFFF"
    threads = export.select("ThreadNames", "globalTid & 0xFFFFFF, nameId", f"WHERE {is_main}")
    names = {pid: export.string(name) for pid, name in threads if isinstance(name, int)}
    names.update((pid, name) for pid, name in export.select("PROCESSES", "pid, name") if _text(name))
    return {pid: PureWindowsPath(name).name for pid, name in names.items() if name}


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None
