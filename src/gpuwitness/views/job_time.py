"""Where the time went, as text: the account, the waits, the longest idle gaps, the ranges and the energy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

import click
from msgspec.structs import replace

from gpuwitness.report import GpuReport, ProcessReport
from gpuwitness.report.activity import LONG_GAP_NS, ActivityReport, IdleGap, JobTime, Preemptor
from gpuwitness.report.labels import title
from gpuwitness.units import SECOND, format_duration, format_energy, format_share
from gpuwitness.views.terminal import printable, shorten, table, wrap

_MOST_NEIGHBOURS = 3
_ALIKE = 0.97


def of_job(gpu: GpuReport, width: int) -> Iterator[str]:
    if gpu.job and gpu.job.time:
        yield from account(gpu.job.time, "  ", width)
    yield from waits([row for row in gpu.processes if row.role == "job"], "  ", width)


def account(time: JobTime, indent: str, width: int) -> list[str]:
    parts = {
        "at work": time.working_ns,
        "waiting for others": time.waiting_ns,
        "switching": time.switching_ns,
        "idle": time.idle_ns,
        "unknown": time.unknown_ns,
    }
    said = (
        f"{format_duration(ns)} {what} ({format_share(ns, time.total_ns)})"
        for what, ns in parts.items()
        if ns
    )
    return (
        wrap(f"Of {format_duration(time.total_ns)}: {', '.join(said)}", indent, width)
        if time.total_ns
        else []
    )


def waits(rows: Sequence[ProcessReport], indent: str, width: int) -> list[str]:
    """What each neighbour cost them in all, and how much more it may have been."""
    known = [each for row in rows if row.activity for each in row.activity.delayed_by or ()]
    neighbours = [each for each in known if not each.is_job]
    said = [f"Waited {_held_by(neighbours)}."] if neighbours else []
    unsure = [row for row in rows if row.waited_ns is None and row.waited_high_ns]
    if unsure:
        most = format_duration(sum(row.waited_high_ns or 0 for row in unsure))
        said.append(f"Waits for the engine took up to {most} in all.")
        if not (recorded := [row.activity for row in unsure if row.activity]):
            said.append("Launch times, which --kernels records, would tell.")
        elif not any(each.has_launch_times for each in recorded):
            said.append("The kernels were recorded without their launch times.")
    return wrap(" ".join(said), indent, width)


def who(holder: Preemptor) -> str:
    return printable(title(replace(holder, name=holder.name and shorten(holder.name, 32))))


def _held_by(holders: Sequence[Preemptor]) -> str:
    times = Counter[str]()
    for each in holders:
        times[who(each)] += each.held_ns
    said = [f"{format_duration(ns)} for {name}" for name, ns in times.most_common(_MOST_NEIGHBOURS)]
    return ", ".join(said) + f" and {len(times) - len(said):,} more" * (len(times) > len(said))


def energy(gpu: GpuReport, width: int) -> list[str]:
    if gpu.energy_joules is None:
        return []
    if gpu.job and gpu.job.energy_joules is not None and not gpu.energy_is_allocated:
        return [f"  Energy: {format_energy(gpu.job.energy_joules)} from the job's start to its end"]
    rest = {"idle": gpu.idle_energy_joules, "unallocated": gpu.unallocated_energy_joules}
    said = "".join(f", {format_energy(joules)} {what}" for what, joules in rest.items() if joules)
    return wrap(
        f"Energy: {format_energy(gpu.energy_joules)} in all{said}. The processes' is allocated by busy time.",
        "  ",
        width,
    )


def gaps(activity: ActivityReport, origin_ns: int, top: int, width: int) -> Iterator[str]:
    """The long ones. Those of about one length and in one range share a row, as a stall that repeats does."""
    groups: list[list[IdleGap]] = []
    for gap in (each for each in activity.idle_gaps if each.length_ns >= LONG_GAP_NS):
        alike = (g for g in groups if g[0].range == gap.range and gap.length_ns >= _ALIKE * g[0].length_ns)
        if group := next(alike, None):
            group.append(gap)
        else:
            groups.append([gap])
    groups = sorted(groups, key=lambda group: -sum(gap.length_ns for gap in group))[:top]
    rows = [
        [
            f"{len(group):,}",
            format_duration(median(gap.length_ns for gap in group)),
            f"{(min(gap.start_ns for gap in group) - origin_ns) / SECOND:.3f} s",
            _name(group[0].range or "", width),
        ]
        for group in groups
    ]
    header = ["idle gaps", "each", "first at", "in range" * any(row[-1] for row in rows)]
    yield from _table(header, rows, (activity.long_gap_count or 0) - sum(map(len, groups)), right=range(3))


def ranges(activity: ActivityReport, top: int, width: int) -> Iterator[str]:
    rows = [
        [
            f"{each.count:,}",
            *(
                "?" if ns is None else format_duration(ns)
                for ns in (each.duration_ns, each.gpu_ns, each.idle_ns)
            ),
            _name(each.name, width),
        ]
        for each in activity.ranges[:top]
    ]
    yield from _table(
        ["times", "on the host", "GPU work", "GPU idle", "range"],
        rows,
        len(activity.ranges) - len(rows),
        range(4),
    )


def _name(name: str, width: int) -> str:
    return shorten(printable(name), max(width - 48, 20))


def _table(header: list[str], rows: list[list[str]], more: int, right: range) -> Iterator[str]:
    if rows:
        heading, *lines = table([header, *rows], right)
        yield click.style(f"    {heading}", dim=True)
        yield from (f"    {line}" for line in lines)
        yield from [f"    and {more:,} more"] * (more > 0)
