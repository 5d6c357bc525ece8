"""What the figures mean, and what to try next. Each finding is read from the summary alone."""

from gpuwitness.report.memory import Finding, Reuse, UnifiedMemory, bytes_moved
from gpuwitness.units import format_bytes, plural

_THRASHING_SHARE = 0.25
"""Of the traffic to the GPU."""
_LEAST_PING_PONG_BYTES = 64 << 10
_LEAST_FIRST_TOUCH_BYTES = 1 << 20
_LEAST_NEW_PAGE_FAULTS = 1000


def findings(memory: UnifiedMemory) -> list[Finding]:
    reuse = memory.reuse or Reuse()
    of_reuse = _thrashing(memory, reuse), _ping_pong(reuse), _first_touch(reuse)
    found = _oversubscription(memory), *of_reuse, _only_evictions(memory)
    return [finding for finding in found if finding]


def _oversubscription(memory: UnifiedMemory) -> Finding | None:
    if not (evicted := bytes_moved(memory.migrations, cause="eviction")):
        return None
    return Finding(
        "oversubscription",
        f"The GPU's memory was oversubscribed: the driver evicted {format_bytes(evicted)} to make room.",
        "Make the working set fit: use a smaller batch or more GPUs, free what is no longer needed, "
        "and check who else holds memory on this GPU.",
    )


def _thrashing(memory: UnifiedMemory, reuse: Reuse) -> Finding | None:
    arrived = bytes_moved(memory.migrations, "HtoD")
    if not reuse.returned_bytes or reuse.returned_bytes < _THRASHING_SHARE * arrived:
        return None
    return Finding(
        "thrashing",
        f"Memory was thrashing: {format_bytes(reuse.returned_bytes)} was evicted and then needed again, "
        f"which is {reuse.returned_bytes / arrived:.0%} of all that moved to the GPU.",
        "Work through the data in pieces that fit, and prefetch the next piece. Data that the GPU seldom "
        "reads can stay on the host: cudaMemAdvise with SetPreferredLocation and SetAccessedBy.",
    )


def _ping_pong(reuse: Reuse) -> Finding | None:
    if reuse.ping_pong_bytes < _LEAST_PING_PONG_BYTES:
        return None
    return Finding(
        "ping_pong",
        "The CPU and the GPU passed the same pages back and forth: after the first round trip, CPU faults "
        f"pulled back another {format_bytes(reuse.ping_pong_bytes)} that the GPU had fetched again.",
        "Look at the hottest ranges. Keep CPU access out of the GPU's loop, put shared flags and counters in "
        "pinned memory (cudaMallocHost), and mark data that both only read with cudaMemAdviseSetReadMostly.",
    )


def _first_touch(reuse: Reuse) -> Finding | None:
    sizes = {"GPU": reuse.first_touch_to_gpu_bytes, "host": reuse.first_touch_to_host_bytes}
    large = {where: size for where, size in sizes.items() if size >= _LEAST_FIRST_TOUCH_BYTES}
    seen = [f"{format_bytes(size)} moved to the {where} fault by fault" for where, size in large.items()]
    if reuse.new_page_faults >= _LEAST_NEW_PAGE_FAULTS:
        seen.append(f"{plural(reuse.new_page_faults, 'GPU fault')} fell on pages that had no place yet")
    if not seen:
        return None
    return Finding(
        "first_touch",
        f"Memory was fetched only when first touched: {', and '.join(seen)}.",
        "Call cudaMemPrefetchAsync before the kernel, and again towards the host before the CPU reads the "
        "results. It moves a whole range at once, without faults.",
    )


def _only_evictions(memory: UnifiedMemory) -> Finding | None:
    to_host = bytes_moved(memory.migrations, "DtoH")
    if memory.cpu_faults != 0 or not to_host or to_host != bytes_moved(memory.migrations, "DtoH", "eviction"):
        return None
    return Finding(
        "no_cpu_faults",
        f"There are no CPU faults because every move to the host ({format_bytes(to_host)}) was an eviction: "
        "the driver pushed those pages out, and the CPU never asked for one.",
        "Nothing is missing. `nsys stats` skips its Unified Memory reports when there are no CPU faults; "
        "exporting with --lazy=false makes it print them.",
    )
