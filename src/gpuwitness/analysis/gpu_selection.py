"""What `--gpu` names."""

from collections.abc import Iterable

from gpuwitness.analysis.measure.device import Device
from gpuwitness.errors import GpuwitnessError


def names_gpu(word: str, index: int | None, uuid: str) -> bool:
    """By NVML's index, as `nvidia-smi` shows it, or by the beginning of a UUID."""
    if word.isdigit() and len(word) < 4:
        return str(index) == word
    return uuid.removeprefix("GPU-").startswith(word.removeprefix("GPU-"))


def select_gpus(devices: Iterable[Device], wanted: Iterable[str]) -> list[Device]:
    """Each word must name just one."""
    devices, selected = list(devices), []
    for word in wanted:
        found = [device for device in devices if names_gpu(word, device.gpu.index, device.gpu.uuid)]
        if len(found) != 1:
            known = ", ".join(f"{device.gpu.index} ({device.gpu.uuid})" for device in devices) or "unknown"
            what = "several GPUs" if found else "no GPU"
            raise GpuwitnessError(f"--gpu {word} names {what}; the GPUs are {known}")
        selected += found
    return selected
