"""What others took from each launch. Only the finished report says whose stays were a process's own."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.summary.holders import Holders
from gpuwitness.analysis.summary.processes import Rows
from gpuwitness.evidence.activity import Operation
from gpuwitness.intervals import Flags, Ints
from gpuwitness.pipelines.timeline.lanes import Names
from gpuwitness.pipelines.timeline.raw_events import RawEvents, Sharing
from gpuwitness.report.activity import ActivityReport

_UNKNOWN: dict[str, Any] = dict.fromkeys(("on_gpu_ns", "preemptions", "waited_ns"))


def completed(raws: Iterable[RawEvents], rows: Mapping[str, Rows], names: Names) -> Iterator[RawEvents]:
    """`rows` are the report's, by GPU."""

    @cache
    def engine_of(gpu: str, owner: Owner) -> _SharedEngine | None:
        for known, row in rows[gpu].by_owner.items() if gpu in rows else ():
            if row.activity and (ids := names.gpus[gpu].ids).as_listed(known) == owner:
                return _SharedEngine(Holders(ids, owner), row.activity, lambda who: names.who(gpu, who).name)
        return None

    for raw in raws:
        if raw.kind not in ("kernel", "graph", "wait", "idle"):
            yield raw
        elif isinstance(raw.owner, Owner) and (engine := engine_of(raw.gpu, raw.owner)):
            yield from filter(None, [engine.complete(raw)])
        elif raw.kind in ("kernel", "graph"):
            yield replace(raw, fields=raw.fields | _UNKNOWN)


class _SharedEngine:
    """For one process on one GPU. What its row of the report does not know is unknown here too."""

    def __init__(self, holders: Holders, activity: ActivityReport, title: Callable[[Owner], str]) -> None:
        self._holders, self._activity, self._title = holders, activity, title
        ids, rows = holders.ids, {(k.kind, k.name): k for k in [*(activity.graphs or ()), *activity.kernels]}
        self._preemption_ns: dict[tuple[str, str], float] = {}
        """For each kind and name, what the report takes off for one preemption."""
        for (operation, name), tally in ids.analysis.kernels.on(ids.uuid)[holders.owner].tallies.items():
            kind = "kernel" if operation is Operation.KERNEL else "graph"
            if (row := rows[kind, name or None]).preemptions and row.on_gpu_ns is not None:
                cost_ns = holders.own(tally.held_ns) + tally.untraced_ns - row.on_gpu_ns
                self._preemption_ns[kind, name or kind] = cost_ns / row.preemptions

    def complete(self, raw: RawEvents) -> RawEvents | None:
        if raw.kind == "idle":
            return None if self._activity.long_gaps_ns is None else raw
        if raw.kind == "wait":
            return self._waits(raw, raw.sharing) if raw.sharing and self._knows_waits else None
        return replace(
            raw, fields=raw.fields | (self._launches(raw, raw.sharing) if raw.sharing else _UNKNOWN)
        )

    @property
    def _knows_waits(self) -> bool:
        return self._activity.delayed_by is not None

    def _launches(self, raw: RawEvents, sharing: Sharing) -> dict[str, Any]:
        own, zeros = [*filter(self._holders.is_own, sharing.held_ns)], np.zeros_like(raw.start_ns)
        on_gpu_ns = sum((sharing.held_ns[holder] for holder in own), zeros.copy())
        preemptions = sum(((sharing.stays[holder] - 1).clip(0) for holder in own), zeros)
        is_known = sharing.is_traced & (sum((sharing.stays[holder] for holder in own), zeros) > 0)
        for row in np.flatnonzero(preemptions).tolist():
            each_ns = self._preemption_ns.get((raw.kind, raw.fields["name"][row]), 0)
            on_gpu_ns[row] -= round(each_ns * preemptions[row])
        # A short launch may have had less than the mean cost.
        is_possible = (on_gpu_ns > 0) | (preemptions == 0)
        waited_ns = sum(self._of_others(sharing).values(), zeros)
        knows_wait = (sharing.knows_wait | (waited_ns > 0)) & self._knows_waits
        columns = (
            _where(is_known & is_possible, on_gpu_ns),
            _where(is_known, preemptions),
            _where(knows_wait, waited_ns),
        )
        return dict(zip(_UNKNOWN, columns, strict=True))

    def _waits(self, raw: RawEvents, sharing: Sharing) -> RawEvents | None:
        """Those in which someone else held the engine, named after who did so longest."""
        if not (others := self._of_others(sharing)):
            return None
        held_ns, names = np.array([*others.values()]), [f"behind {self._title(holder)}" for holder in others]
        fields = {
            "name": [names[n] for n in held_ns.argmax(0).tolist()],
            "waited_ns": held_ns.sum(0).tolist(),
        }
        return replace(raw, fields=fields).only(np.flatnonzero(held_ns.any(0)))

    def _of_others(self, sharing: Sharing) -> dict[Owner, Ints]:
        items = sharing.waited_ns.items()
        return {holder: ns for holder, ns in items if ns.any() and not self._holders.is_own(holder)}


def _where(is_known: Flags, values: Ints) -> list[int | None] | None:
    return [*np.where(is_known, values.astype(object), np.array(None))] if is_known.any() else None
