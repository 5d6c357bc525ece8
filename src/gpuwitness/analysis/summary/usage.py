"""A report's GPU time, added up by user, container, pod or Slurm job."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import combinations

import msgspec
from msgspec.structs import replace

from gpuwitness.analysis.gpu_selection import names_gpu
from gpuwitness.errors import GpuwitnessError
from gpuwitness.report import FileReport, GpuReport, ProcessReport, Report
from gpuwitness.report.accounts import account_of
from gpuwitness.report.figures import Figures, known_joules
from gpuwitness.report.snapshot import identity

_FIELDS = {"user": "user", "container": "container_id", "pod": "pod_uid", "job": "job_id"}


class Usage(msgspec.Struct):
    """On all GPUs together. If the time of one of the processes is unknown, there is no upper bound."""

    name: str
    """Or "(none)" for the processes outside any, or "(unknown)"."""
    busy_ns: int | None
    busy_low_ns: int | None
    busy_high_ns: int | None
    held_ns: int | None
    processes: int
    """Those that were seen. Time without an owner, such as copy load, adds none."""
    energy_joules: float | None = None
    """An allocation by busy time. Idle energy has a row of its own, "(idle)"."""


def usage_by(report: Report, by: str, gpus: Sequence[str] = ()) -> list[Usage]:
    """The busiest first. `gpus` names those to count, if not all."""
    counted = [g for g in report.gpus if not gpus or any(names_gpu(word, g.index, g.uuid) for word in gpus)]
    _refuse_to_count_twice(report.files, counted)
    machines: dict[str | None, str] = {file.path: file.hostname or file.path for file in report.files}
    captures = [file for file in report.files if file.format == "capture"]
    beside_a_capture = {file.path for file in report.files if any(_overlap(file, each) for each in captures)}
    groups: dict[str, list[ProcessReport]] = defaultdict(list)
    processes: dict[str, set[Hashable]] = defaultdict(set)
    for gpu in counted:
        for row in gpu.processes:
            name = getattr(account_of(row), _FIELDS[by]) or "(none)"
            # A profile has its own process's time, but a capture of that time may have it too.
            is_unseen = gpu.evidence == "none" and (not row.busy_ns or gpu.file in beside_a_capture)
            groups[name].append(replace(row, **Figures()._asdict()) if is_unseen else row)
            if row.pid is not None or row.driver_pid is not None:
                processes[name].add((machines.get(gpu.file), identity(row)))
    sums = {name: Figures.total(rows)._asdict() for name, rows in groups.items()}
    joules = {name: known_joules(row.energy_joules for row in rows) for name, rows in groups.items()}
    totals = [
        Usage(name, **sums[name], processes=len(processes[name]), energy_joules=joules[name])
        for name in groups
    ]
    nobodys = {
        "(idle)": known_joules(gpu.idle_energy_joules for gpu in counted),
        "(unallocated)": known_joules(gpu.unallocated_energy_joules for gpu in counted) or None,
    }
    rest = [Usage(name, 0, 0, 0, 0, 0, each) for name, each in nobodys.items() if each is not None]
    return sorted(totals, key=lambda usage: (-(usage.busy_ns or 0), usage.name)) + rest


def _refuse_to_count_twice(files: Sequence[FileReport], gpus: Sequence[GpuReport]) -> None:
    """The ranks of one node each record everyone on its GPUs, unless they are profiles without switches."""
    by_file: dict[str | None, dict[str, GpuReport]] = defaultdict(dict)
    for gpu in gpus:
        if not gpu.uuid.startswith("cuda:"):  # such a name means nothing outside its file
            by_file[gpu.file][gpu.uuid] = gpu
    for one, other in combinations(files, 2):
        ones, others = by_file[one.path], by_file[other.path]
        shared = (gpu for uuid in ones.keys() & others.keys() for gpu in (ones[uuid], others[uuid]))
        sees_everyone = (gpu.evidence != "none" or "capture" in (one.format, other.format) for gpu in shared)
        if _overlap(one, other) and any(sees_everyone):
            raise GpuwitnessError(
                f"{one.path} and {other.path} tell of the same GPU at the same time, "
                "which --by would count twice; name one file for each node"
            )


def _overlap(one: FileReport, other: FileReport) -> bool:
    return min(one.end_ns or 0, other.end_ns or 0) > max(one.start_ns or 0, other.start_ns or 0)
