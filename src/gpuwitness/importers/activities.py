"""A table of kernels, graphs, copies or memsets, as records."""

from collections.abc import Callable, Iterator

import numpy as np

from gpuwitness.analysis.stays import Ints
from gpuwitness.evidence.activity import Activities, ActivitiesUnavailable, ActivityLoss

OWNER = 2
"""The columns are start, duration, owner, operation, name, stream and size. The owner says where it ran."""


def records(
    gpu: str, pid: int | None, columns: Ints, name_of: Callable[[int], str]
) -> Iterator[Activities | ActivityLoss]:
    if unfinished := int((columns[1] < 0).sum()):
        yield ActivityLoss(pid, unfinished, "Some records end before they start, and are left out.")
        columns = columns[:, columns[1] >= 0]
    starts, durations, _, operations, names, streams, sizes = columns
    distinct, indices = np.unique(names, return_inverse=True)
    yield Activities(
        gpu,
        pid,
        operations=operations.astype(np.uint8).tobytes(),
        starts_ns=starts.tobytes(),
        durations_ns=durations.tobytes(),
        name_indices=indices.astype(np.uint32).tobytes(),
        streams=streams.astype(np.uint32).tobytes(),
        sizes_bytes=sizes.tobytes(),
        names=tuple(map(name_of, distinct.tolist())),
    )


def no_kernels(cause: str, remedy: str) -> Iterator[ActivitiesUnavailable | ActivityLoss]:
    """For a profile that has launches and other work, but no kernel. That work is then not all there was."""
    yield ActivitiesUnavailable(None, cause, remedy)
    yield ActivityLoss(None, None, "Kernels were launched, and none is listed.")


def stand_in_uuid(device: int) -> str:
    """For a GPU of which a file gives only the number. It means nothing outside that file."""
    return f"cuda:{device}"
