"""What happened where in one process's address space.

The driver manages memory in blocks of 2 MiB. Each block that was touched gets a row of sums, and a bit for
each page and direction. So memory grows with the footprint, not with the number of events.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuwitness.evidence.memory import Cause, Direction
from gpuwitness.intervals import Ints
from gpuwitness.report.memory import Reuse
from gpuwitness.units import FOREVER

PAGE = 4096
BLOCK = 2 << 20
_PAGES = BLOCK // PAGE
_LARGEST_MIGRATION = 1 << 30
"""The driver moves at most a block at a time, so a far larger size is damage."""
_PIECES_AT_ONCE = 1 << 16
_ROWS_AT_ONCE = 1 << 14

_FIRST_PAGES = np.packbits(np.tri(_PAGES + 1, _PAGES, -1, dtype=np.uint8), axis=1).view(np.uint64)
"""Row n has the bits of a block's first n pages."""
_BITS_IN = np.array([byte.bit_count() for byte in range(256)], np.uint8)

_ROW = np.dtype(
    [
        ("cpu_faults", np.int64),
        ("gpu_faults", np.int64),
        ("moved", np.int64, len(Direction)),
        ("on_demand", np.int64, len(Direction)),
        ("evicted", np.int64),
        ("first_evicted_ns", np.int64),
        ("first_arrived_ns", np.int64),
        ("last_arrived_ns", np.int64),
        ("pages", np.uint64, (len(Direction), _PAGES // 64)),
    ]
)
_BLANK = np.zeros((), _ROW)
_BLANK["first_evicted_ns"] = _BLANK["first_arrived_ns"] = FOREVER
_BLANK["last_arrived_ns"] = -FOREVER


@dataclass
class Allowance:
    """The blocks that all processes together may still add: 512 GiB of addresses, in 75 MiB."""

    blocks: int = 1 << 18


@dataclass(frozen=True)
class Moves:
    """Migrations as columns."""

    t_ns: Ints
    address: Ints
    size: Ints
    direction: Ints
    cause: Ints

    def __getitem__(self, rows: Any) -> "Moves":
        return Moves(*(column[rows] for column in vars(self).values()))


class Blocks:
    """One process's faults and migrations, by block of its address space."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._numbers: Ints = np.empty(0, np.int64)
        """Sorted, with `_slots` beside them."""
        self._slots: Ints = np.empty(0, np.int64)
        self._rows = np.empty(0, _ROW)
        self._offered_bytes = 0

    def add_faults(self, column: str, addresses: Ints, counts: Ints) -> None:
        slots = self._find(addresses // BLOCK)
        np.add.at(self._rows[column], slots[slots >= 0], counts[slots >= 0])

    def add_moves(self, moves: Moves) -> None:
        self._offered_bytes += int(moves.size.sum())
        has_address = (moves.address > 0) & (moves.address < 1 << 62)
        moves = moves[has_address & (moves.size > 0) & (moves.size <= _LARGEST_MIGRATION)]
        pieces = (moves.address % BLOCK + moves.size - 1) // BLOCK + 1
        cuts = np.flatnonzero(np.diff(np.cumsum(pieces) // _PIECES_AT_ONCE)) + 1
        for rows in np.split(np.arange(len(pieces)), cuts):
            self._add_pieces(_cut_at_blocks(moves[rows], pieces[rows]))

    def activity(self) -> tuple[Ints, Ints, Ints, Ints]:
        """By address: the blocks' numbers, CPU faults, GPU faults and bytes moved."""
        rows, slots = self._rows, self._slots
        moved = rows["moved"].sum(1)
        return self._numbers, rows["cpu_faults"][slots], rows["gpu_faults"][slots], moved[slots]

    def reuse(self) -> list[Reuse]:
        """In parts, to be added up."""
        rows = self._rows[: len(self._slots)]
        parts = [_reuse(rows[at : at + _ROWS_AT_ONCE]) for at in range(0, len(rows), _ROWS_AT_ONCE)]
        return [*parts, Reuse(unplaced_bytes=self._offered_bytes - int(rows["moved"].sum()))]

    def _add_pieces(self, moves: Moves) -> None:
        slots = self._find(moves.address // BLOCK)
        if (slots < 0).any():
            moves, slots = moves[slots >= 0], slots[slots >= 0]
        rows = self._rows
        if not len(slots):
            return
        np.add.at(rows["moved"], (slots, moves.direction), moves.size)
        asked = (moves.cause == Cause.PAGE_FAULT) | (moves.cause == Cause.SPECULATIVE_PREFETCH)
        np.add.at(rows["on_demand"], (slots[asked], moves.direction[asked]), moves.size[asked])
        evicted, arrived = moves.cause == Cause.EVICTION, moves.direction == Direction.HtoD
        np.add.at(rows["evicted"], slots[evicted], moves.size[evicted])
        np.minimum.at(rows["first_evicted_ns"], slots[evicted], moves.t_ns[evicted])
        np.minimum.at(rows["first_arrived_ns"], slots[arrived], moves.t_ns[arrived])
        np.maximum.at(rows["last_arrived_ns"], slots[arrived], moves.t_ns[arrived])
        self._mark_pages(slots, moves)

    def _mark_pages(self, slots: Ints, moves: Moves) -> None:
        planes = slots * len(Direction) + moves.direction
        order = np.argsort(planes)
        firsts = np.flatnonzero(np.diff(planes[order], prepend=-1))
        planes = planes[order[firsts]]
        offset, size = moves.address[order] % BLOCK, moves.size[order]
        masks = _FIRST_PAGES.take((offset + size + PAGE - 1) // PAGE, 0)
        masks ^= _FIRST_PAGES.take(offset // PAGE, 0)
        self._rows["pages"][np.divmod(planes, len(Direction))] |= np.bitwise_or.reduceat(masks, firsts)

    def _find(self, numbers: Ints) -> Ints:
        """The slot of each block, made if need be, or -1 once the allowance is spent."""
        wanted, back = np.unique(numbers, return_inverse=True)
        self._grow(wanted[self._look_up(wanted) < 0][: self._allowance.blocks])
        return self._look_up(wanted)[back]

    def _look_up(self, numbers: Ints) -> Ints:
        if not len(self._numbers):
            return np.full(len(numbers), -1)
        at = np.searchsorted(self._numbers, numbers).clip(max=len(self._numbers) - 1)
        return np.where(self._numbers[at] == numbers, self._slots[at], -1)

    def _grow(self, numbers: Ints) -> None:
        if not len(numbers):
            return
        self._allowance.blocks -= len(numbers)
        used, needed = len(self._slots), len(self._slots) + len(numbers)
        if needed > len(self._rows):
            self._rows.resize(needed + min(needed // 4, self._allowance.blocks), refcheck=False)
        self._rows[used:needed] = _BLANK
        at = np.searchsorted(self._numbers, numbers)
        self._numbers = np.insert(self._numbers, at, numbers)
        self._slots = np.insert(self._slots, at, np.arange(used, needed))


def _cut_at_blocks(moves: Moves, pieces: Ints) -> Moves:
    if (pieces == 1).all():
        return moves
    nth = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    moves = moves[np.repeat(np.arange(len(pieces)), pieces)]
    edge = (moves.address // BLOCK + nth) * BLOCK
    start, end = np.maximum(moves.address, edge), np.minimum(moves.address + moves.size, edge + BLOCK)
    return Moves(moves.t_ns, start, end - start, moves.direction, moves.cause)


def _bytes_of(pages: NDArray[np.uint64]) -> Ints:
    counts: Ints = _BITS_IN[np.ascontiguousarray(pages).view(np.uint8)].sum(-1, dtype=np.int64)
    return counts * PAGE


def _reuse(rows: NDArray[Any]) -> Reuse:
    there, back = Direction.HtoD, Direction.DtoH
    pages, moved, on_demand = rows["pages"], rows["moved"], rows["on_demand"]
    once = np.minimum(_bytes_of(pages), moved)
    again = moved - once
    # A block whose pages were made on the GPU is evicted first, and then every arrival is a return.
    began_on_gpu = rows["first_evicted_ns"] < rows["first_arrived_ns"]
    came_back = rows["first_evicted_ns"] < rows["last_arrived_ns"]
    returned = np.minimum(np.where(began_on_gpu, moved[:, there], again[:, there]), rows["evicted"])
    ping_pong = np.minimum(again[:, there], on_demand[:, back] - once[:, back])
    # Whatever moved for another cause may have been the first move, so it is not counted as one.
    first_touch = np.maximum(once - (moved - on_demand), 0)
    return Reuse(
        distinct_bytes=int(_bytes_of(np.bitwise_or.reduce(pages, axis=1)).sum()),
        round_trip_bytes=int(_bytes_of(pages[:, there] & pages[:, back]).sum()),
        moved_again_bytes=int(again.sum()),
        returned_bytes=int(returned[came_back].sum()),
        ping_pong_bytes=int(ping_pong.clip(min=0).sum()),
        first_touch_to_gpu_bytes=int(first_touch[~began_on_gpu, there].sum()),
        first_touch_to_host_bytes=int(first_touch[:, back].sum()),
        new_page_faults=int(
            rows["gpu_faults"][(moved[:, there] == 0) & (moved[:, Direction.DtoD] == 0)].sum()
        ),
    )
