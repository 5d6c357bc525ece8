"""The file that the probe writes. `gpuwitness_probe.cuh` has the same layout in C++."""

import struct
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from gpuwitness.errors import GpuwitnessError
from gpuwitness.storage.input_files import explained, plain_file
from gpuwitness.units import FOREVER

MAGIC = b"GWBLOCK1"
HEADER = struct.Struct("<8sQQ16s24x")
_XYZ = np.dtype([("x", "<u4"), ("y", "<u2"), ("z", "<u2")])
RECORD = np.dtype(
    [
        ("start_ns", "<i8"),
        ("end_ns", "<i8"),
        ("launch", "<i8"),
        ("block", _XYZ),
        ("grid", _XYZ),
        ("sm", "<u4"),
        ("name", "S20"),
    ]
)


@dataclass(frozen=True)
class BlockLog:
    """The blocks that the probe recorded on one GPU, and how many it missed."""

    gpu: str | None
    blocks: NDArray[np.void]
    """Those that have ended, on the GPU's clock."""
    overflowed: int
    unfinished: int


def read(path: Path) -> list[BlockLog]:
    """A file holds one log, or several that were joined end to end."""
    with explained(path), plain_file(path) as plain, plain.open("rb") as file:
        if (head := file.read(len(MAGIC))) != MAGIC:
            raise GpuwitnessError(f"{path} {_why_foreign(head)}")
        file.seek(0)
        content = memoryview(file.read())
    first_words = np.frombuffer(content, "S8", len(content) // 8)[:: RECORD.itemsize // 8]
    starts = (np.flatnonzero(first_words == MAGIC) * RECORD.itemsize).tolist()
    return [_parse(path, content[start:end]) for start, end in pairwise([*starts, len(content)])]


def _parse(path: Path, content: memoryview) -> BlockLog:
    head, body = bytes(content[: HEADER.size]), content[HEADER.size :]
    _, capacity, count, uuid = HEADER.unpack(head.ljust(HEADER.size, b"\xff"))
    if len(head) < HEADER.size or len(body) < min(capacity, count) * RECORD.itemsize:
        raise GpuwitnessError(f"{path} is cut off")
    records = np.frombuffer(body, RECORD, min(capacity, count))
    blocks = records[records["end_ns"] != 0]
    start, end = blocks["start_ns"], blocks["end_ns"]
    if ((start <= 0) | (end < start) | (end >= FOREVER)).any():
        raise GpuwitnessError(f"{path} is damaged: its times are out of order or out of range")
    if not len(blocks):
        raise GpuwitnessError(f"{path} holds no finished block; give the kernel this log, and save it after")
    gpu = f"GPU-{UUID(bytes=uuid)}" if any(uuid) else None
    return BlockLog(gpu, blocks, count - len(records), len(records) - len(blocks))


def _why_foreign(head: bytes) -> str:
    if head[:7] == MAGIC[:7] and len(head) > 7:
        return "is from a later release of the block probe; upgrade gpuwitness"
    return "is not a log of the block probe" if head else "is empty"
