"""Page faults and migrations over time, a chart for each series."""

from collections.abc import Callable
from typing import NamedTuple

from gpuwitness.report.memory import UnifiedMemory, bytes_moved
from gpuwitness.units import SECOND, format_bytes, format_duration


class Chart(NamedTuple):
    """One series as columns."""

    title: str
    total: str
    columns: list[tuple[float, str]]
    """Each one's height as a share of the peak, and what it stands for. Empty if nothing is to be drawn."""
    scale: str


def of(memory: UnifiedMemory, origin_ns: int) -> list[Chart]:
    def chart(title: str, series: str, total: int | None, written: Callable[[int], str]) -> Chart:
        if not total:
            nothing = "none occurred" if memory.exact else "none was seen"
            return Chart(title, "not collected" if total is None else nothing, [], "")
        amounts = [max(getattr(interval, series) or 0, 0) for interval in memory.course]
        headline = written(total) if memory.exact else f"at least {written(total)}"
        if not (peak := max(amounts, default=0)):
            return Chart(title, headline, [], "")
        times = [f"{(interval.start_ns - origin_ns) / SECOND:.3f} s" for interval in memory.course]
        columns = [(n / peak, f"{written(n)} at {at}") for n, at in zip(amounts, times, strict=True)]
        step = format_duration(memory.course[0].end_ns - memory.course[0].start_ns)
        end = f"{(memory.course[-1].end_ns - origin_ns) / SECOND:.3f} s"
        return Chart(title, headline, columns, f"{times[0]} to {end}; peak {written(peak)} in {step}")

    to_host = bytes_moved(memory.migrations, "DtoH") if memory.migrations_collected else None
    to_gpu = None if to_host is None else bytes_moved(memory.migrations) - to_host
    count = "{:,}".format
    return [
        chart("GPU faults", "gpu_faults", memory.gpu_faults.total if memory.gpu_faults else None, count),
        chart("CPU faults", "cpu_faults", memory.cpu_faults, count),
        chart("Moved to the GPU", "to_gpu_bytes", to_gpu, format_bytes),
        chart("Moved to the host", "to_host_bytes", to_host, format_bytes),
    ]
