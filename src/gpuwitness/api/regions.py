"""Notes when regions begin and end, at the least cost to the thread that is being timed."""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from time import monotonic_ns

from gpuwitness.evidence.job import Regions

_BATCH = 10_000
_LONGEST_NAME = 1000


class OpenRegion:
    """One use of `with watch.region(name)`."""

    __slots__ = ("_ended", "_name", "_start_ns")

    def __init__(self, name: str, ended: deque[tuple[str, int, int]]) -> None:
        self._name, self._ended, self._start_ns = name, ended, 0

    def __enter__(self) -> None:
        if self._start_ns:
            raise RuntimeError("this region is open already; call watch.region() for each `with`")
        self._start_ns = monotonic_ns()

    def __exit__(self, *_: object) -> None:
        self._ended.append((self._name, self._start_ns, monotonic_ns()))
        self._start_ns = 0


class RegionQueue:
    """Any thread may `open` regions. One thread at a time may `take` them."""

    def __init__(self) -> None:
        self._ended = deque[tuple[str, int, int]]()
        self._is_used = self._is_announced = False

    def open(self, name: str) -> OpenRegion:
        if not isinstance(name, str):
            raise TypeError(f"a region's name must be a string, not {name!r}")
        self._is_used = True
        return OpenRegion(name, self._ended)

    def take(self) -> Iterator[Regions]:
        """The first record is empty, and comes as soon as a region has been opened."""
        if self._is_used and not self._is_announced:
            self._is_announced = True
            yield Regions()
        for left in range(len(self._ended), 0, -_BATCH):
            rows = (self._ended.popleft() for _ in range(min(left, _BATCH)))
            yield Regions([(_storable(name), start_ns, end_ns) for name, start_ns, end_ns in rows])


@lru_cache(1024)
def _storable(name: str) -> str:
    return name[:_LONGEST_NAME].encode(errors="backslashreplace").decode()
