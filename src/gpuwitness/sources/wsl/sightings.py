"""Turns repeated looks at a set of processes into sightings that say when each came and went."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpuwitness.evidence.clients import Sighting
from gpuwitness.evidence.processes import ProcessKey


class Glimpse(NamedTuple):
    pid: int
    names: frozenset[str]
    holds_device: bool = False
    process: ProcessKey | None = None
    container: str | None = None


class Lookout:
    def __init__(self, looked_ns: int | None = None) -> None:
        """`looked_ns` is a time at which none of the processes was there, if one is known."""
        self._looked_ns = looked_ns
        self._open: dict[Hashable, Sighting] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    @property
    def has_newcomers(self) -> bool:
        """Whether the processes that are there now, seen yet or not, include one that came after us."""
        is_unexplored = self._looked_ns is not None and not self._open
        return is_unexplored or any(sighting.absent_ns is not None for sighting in self._open.values())

    def look(self, before_ns: int, after_ns: int, seen: Mapping[Hashable, Glimpse]) -> Iterator[Sighting]:
        """What has changed. The look itself took from `before_ns` to `after_ns`."""
        for key in [key for key in self._open if key not in seen]:
            yield replace(self._open.pop(key), last_ns=self._looked_ns, gone_ns=after_ns)
        for key, glimpse in seen.items():
            known = self._open.get(key)
            if known and glimpse.names.issubset(known.names):
                continue
            sighting = known or Sighting(
                glimpse.pid,
                (),
                self._looked_ns,
                after_ns,
                glimpse.holds_device,
                glimpse.process,
                glimpse.container,
            )
            self._open[key] = replace(sighting, names=tuple(sorted(glimpse.names.union(sighting.names))))
            yield self._open[key]
        self._looked_ns = before_ns
