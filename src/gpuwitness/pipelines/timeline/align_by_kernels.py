"""Bounds the error of a profile's date: a kernel begins and ends while its process holds the engine."""

from collections.abc import Iterator

import numpy as np

from gpuwitness.intervals import Ints
from gpuwitness.pipelines.timeline import file
from gpuwitness.pipelines.timeline.file import Recording
from gpuwitness.units import FOREVER, SECOND, US

_REACH_NS, _GRID_NS = SECOND, 10 * US
"""The errors that are tried."""
_MOST_KERNELS = 64


def error_ns(profile: Recording, capture: Recording, slack_ns: int) -> int | None:
    """The largest error at which the kernels fit the stays. None if none does, or if they bound nothing.

    `slack_ns` is how far the stays themselves may be off.
    """
    pid, times_ns = _some_kernels(profile)
    gpus = [
        uuid
        for uuid, gpu in capture.names.gpus.items()
        if any(capture.names.who(uuid, owner).pid == pid for owner in gpu.ids.owners)
    ]
    if pid is None or not gpus:
        return None
    times_ns += profile.analysis.wall_clock.unix_ns(0) - capture.analysis.wall_clock.unix_ns(0)
    start, end = _near(times_ns, _possible(capture, pid, gpus), slack_ns + _GRID_NS)
    errors_ns = np.arange(-_REACH_NS, _REACH_NS + 1, _GRID_NS)
    for t_ns in times_ns:
        errors_ns = errors_ns[end[start.searchsorted(t_ns + errors_ns, "right") - 1] >= t_ns + errors_ns]
    worst_ns = int(abs(errors_ns).max()) if errors_ns.size else _REACH_NS
    return worst_ns if worst_ns < _REACH_NS else None


def _some_kernels(profile: Recording) -> tuple[int | None, Ints]:
    """The first process that has kernels, and the sorted starts and ends of some, from first to last."""
    pid, stride, count = None, 1, 0
    kept: Ints = np.empty((0, 2), np.int64)
    last = kept
    for kernels in profile.noted("kernel"):
        if (pid := pid or kernels.fields["pid"]) == kernels.fields["pid"]:
            spans = np.column_stack([kernels.start_ns, kernels.end_ns])
            kept, last = np.concatenate([kept, spans[-count % stride :: stride]]), spans[-1:]
            count += len(spans)
            while len(kept) > _MOST_KERNELS:
                kept, stride = kept[::2], 2 * stride
    return pid, np.unique(np.concatenate([kept, last]))


def _possible(capture: Recording, pid: int, gpus: list[str]) -> Iterator[Ints]:
    """Starts and ends, as two rows, of all the time in which the process may have held one of these GPUs."""
    blind = [(gap.start_ns, gap.end_ns) for gpu in gpus for gap in file.of_gpu(capture.names.gpus[gpu])]
    settled_ns = min(capture.analysis.devices[gpu].settled_ns for gpu in gpus)
    yield np.array([(-FOREVER, capture.span_ns[0]), (settled_ns, FOREVER), *blind]).T
    for stays in capture.noted("stay", "unseen"):
        if stays.lane.gpu in gpus:
            owners = stays.fields.get("pid") or [None] * len(stays)
            yield np.array([stays.start_ns, stays.end_ns])[:, [owner in (pid, None) for owner in owners]]


def _near(times_ns: Ints, spans: Iterator[Ints], slack_ns: int) -> tuple[Ints, Ints]:
    """Those within reach of any of the times, widened: sorted starts, and the latest end so far."""
    reach_ns, kept = _REACH_NS + slack_ns, [np.array([[-FOREVER], [-FOREVER]])]
    for each in spans:
        is_near = times_ns.searchsorted(each[0] - reach_ns) < times_ns.searchsorted(each[1] + reach_ns)
        if is_near.any():
            kept.append(each[:, is_near])
    start, end = np.concatenate(kept, axis=1)
    order = start.argsort()
    return start[order] - slack_ns, np.maximum.accumulate(end[order]) + slack_ns
