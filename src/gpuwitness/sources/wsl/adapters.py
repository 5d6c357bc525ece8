"""Which Windows adapter each of the distro's GPUs is. Their LUIDs differ, so the PCI address must tell."""

import re
from typing import NamedTuple

from gpuwitness.evidence.machine import Gpu
from gpuwitness.sources.wsl.interop import Interop
from gpuwitness.units import SECOND

_ROW = re.compile(r"^(\d+), (GPU-\S+), \w+:([\dA-F]+):([\dA-F]+)\.(\d), (\S+), (.+?)\s*$", re.M | re.I)

Address = tuple[int, int, int]


class Card(NamedTuple):
    """A GPU with its PCI address."""

    gpu: Gpu
    address: Address


def list_cards(interop: Interop) -> list[Card]:
    """Through nvidia-smi, since some drivers' NVML crashes its caller here."""
    query = "--query-gpu=index,uuid,pci.bus_id,driver_version,name"
    table = interop.ask("nvidia-smi", query, "--format=csv,noheader", timeout_ns=8 * SECOND) or ""
    return [
        Card(Gpu(uuid, name, int(index), driver=driver), (int(bus, 16), int(device, 16), int(function)))
        for index, uuid, bus, device, function, driver, name in _ROW.findall(table)
    ]


def luid_of(card: Card, cards: list[Card], adapters: list[tuple[int, int, int, int]]) -> int | None:
    """None unless exactly one adapter and one GPU have that address."""
    luids = {adapter[0] for adapter in adapters if adapter[1:] == card.address}
    twins = [other for other in cards if other.address == card.address]
    return luids.pop() if len(luids) == len(twins) == 1 else None
