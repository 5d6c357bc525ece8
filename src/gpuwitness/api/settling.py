"""What `watch()` has to do before and after its block, so that the evidence can decide."""

import time
from collections.abc import Iterable
from contextlib import suppress

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.timing import LISTED_LATE_NS, NOTHING_QUEUED_NS, ONE_READING_NS, SAMPLE_REACH_NS
from gpuwitness.analysis.verdict.facts import RunFacts
from gpuwitness.api import trace_check
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import TraceCheck
from gpuwitness.evidence.other_engines import GPM_AGE_NS
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.intervals import Interval
from gpuwitness.report.figures import MOST_UNSAMPLED
from gpuwitness.sources.runner import selftest_store
from gpuwitness.units import FOREVER

_tried: set[str] = set()
"""The GPUs whose trace this process has checked. One that stayed silent is not checked for every block."""
_passed: list[TraceCheck] = []
"""For a process that cannot store them."""
_host_pids: dict[ProcessKey, int | None] = {}
"""In a PID namespace, this process's pid in the trace, once a block has proven it."""


class Settling:
    """Follows an analysis whose sources have begun. `root` is the process that is watched."""

    def __init__(self, analysis: Analysis, root: ProcessKey | None) -> None:
        self._analysis, self._root, self._host = analysis, root, analysis.process_table.host
        self._checked: list[Device] = []
        self._begun_ns = time.monotonic_ns()

    def earlier_checks(self) -> list[TraceCheck]:
        return [*selftest_store.load_checks(self._host), *_passed] if self._host else []

    def check_traces(self) -> bool:
        """Causes a switch where the job could otherwise work without a record. Returns whether it did."""
        analysis = self._analysis
        for gpu in RunFacts(analysis).gpus:
            device, uuid = gpu.device, gpu.ids.uuid
            if not (self._is_traced(device) and self._job_pids(device)) or gpu.ids.has_mps or gpu.is_mig:
                continue
            is_unproven = not (gpu.coverage.is_trace_vouched_for or uuid in _tried)
            # In a PID namespace only a record of the job's return to the engine can give its host pid.
            has_outsider = device.process_list.memory.has_unlisted_holder(FOREVER)
            if is_unproven or not (self._is_named(device) or has_outsider):
                _tried.add(uuid)
                trace_check.cause_a_switch(uuid)
                self._checked.append(device)
        return bool(self._checked)

    def keep_checks(self) -> None:
        """Once the trace has had time to show them."""
        for device in self._checked:
            if self._host and device.decoder.record_count:
                check = TraceCheck(device.gpu.uuid, device.gpu.driver, self._host.kernel)
                if check not in self.earlier_checks():
                    _passed.append(check)
                    with suppress(GpuwitnessError):
                        selftest_store.store_check(self._host, check)

    @property
    def host_pid(self) -> int | None:
        return _host_pids.get(self._root) if self._root else None

    def keep_host_pid(self) -> None:
        """Once the analysis has finished. With it, a later block in a PID namespace needs no child."""
        for gpu in RunFacts(self._analysis).gpus if self._root and not self.host_pid else ():
            group = gpu.ids.matches.groups.get(Owner(None, self._root))
            if self._root and group and group.is_one_to_one and len(group.traced) == 1:
                _host_pids[self._root] = next(iter(group.traced)).driver_pid

    def start_ns(self, idle_ns: int) -> int:
        """When the block may begin, for a job that has launched nothing since `idle_ns`.

        A load sample must close between the two, or earlier work would pass for the block's.
        """
        return max((self._start_ns(device, idle_ns) for device in self._devices()), default=idle_ns)

    def _start_ns(self, device: Device, idle_ns: int) -> int:
        if self._is_alone(device):
            return self._closed_ns(device, idle_ns) if device.process_list.lifetimes else idle_ns
        # Load just before the block could be a neighbour's copies, and a quiet moment shows that it has none.
        quiet_ns = self._closed_ns(device, self._begun_ns + NOTHING_QUEUED_NS)
        return max(self._closed_ns(device, idle_ns) + ONE_READING_NS, quiet_ns)

    def end_ns(self, ended_ns: int) -> int:
        """When the evidence on a block that has ended is complete."""
        return max([ended_ns + LISTED_LATE_NS, *(self._end_ns(each, ended_ns) for each in self._devices())])

    def _end_ns(self, device: Device, ended_ns: int) -> int:
        closed_ns = self._closed_ns(device, ended_ns)
        if self._is_alone(device):
            return closed_ns if self._needs_last_sample(device, ended_ns) else ended_ns
        is_matched = self._is_named(device) and not self._has_newcomer(device)
        return max(closed_ns, ended_ns + (GPM_AGE_NS if is_matched else SAMPLE_REACH_NS))

    def _has_newcomer(self, device: Device) -> bool:
        """Matching one to its pid, or to its first samples, takes the time after its first stay too."""
        return not all(each.preexisting for each in device.process_list.lifetimes.values())

    def _devices(self) -> Iterable[Device]:
        return self._analysis.devices.values()

    def _closed_ns(self, device: Device, t_ns: int) -> int:
        """When the last load sample that can hold the work of that moment will have closed."""
        closed_ns = device.samples.closed_by_ns(t_ns) if self._is_traced(device) else None
        return closed_ns or t_ns + SAMPLE_REACH_NS

    def _is_traced(self, device: Device) -> bool:
        """By NVIDIA's desktop driver, where an idle context stays on the engine."""
        intervals = self._analysis.coverage_log.intervals(device.gpu.uuid, "trace")
        return any(each.coverage.needs_census and not each.coverage.evicts_idle for each in intervals)

    def _job_pids(self, device: Device) -> list[int]:
        """A pid for each of its processes that has had a context."""
        found = filter(None, map(self._analysis.process_table.process, device.process_list.lifetimes))
        return [process.pid for process in found if self._root in (process.key, *process.ancestors)]

    def _is_named(self, device: Device) -> bool:
        """Whether the trace and the load samples can be tied to the job without a switch."""
        samples = self._analysis.coverage_log.intervals(device.gpu.uuid, "samples")
        is_known = self.host_pid and not any(each.coverage.has_driver_pids for each in samples)
        return bool(self._analysis.process_table.in_host_pid_namespace or is_known)

    def _is_alone(self, device: Device) -> bool:
        """Whether nobody else has had a context, so that only the job's own load is in question."""
        listed, log, table = device.process_list, self._analysis.coverage_log, self._analysis.process_table
        # In a PID namespace, matching a process to its pid takes the time after its first stay too.
        is_matched = all(self._is_named(device) and each.process == self._root for each in listed.lifetimes)
        has_outsider = listed.memory.may_have_unlisted_holder(Interval(self._begun_ns, FOREVER))
        is_all_listed = table.in_host_pid_namespace or (is_matched and not has_outsider)
        is_observed = self._is_traced(device) and log.intervals(device.gpu.uuid, "census") and not log.gaps
        return bool(is_observed and is_all_listed and len(self._job_pids(device)) == len(listed.lifetimes))

    def _needs_last_sample(self, device: Device, ended_ns: int) -> bool:
        """Unless earlier ones have shown the block's load, and leave little of it out."""
        start_ns = self._analysis.job_period.start_ns
        unsampled_ns = ended_ns - max(device.samples.loaded_until_ns, start_ns)
        return bool(device.process_list.lifetimes) and unsampled_ns >= MOST_UNSAMPLED * (ended_ns - start_ns)
