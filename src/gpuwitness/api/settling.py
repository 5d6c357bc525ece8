"""What `watch()` has to do before and after its block, so that the evidence can decide."""

from contextlib import suppress

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.verdict.facts import RunFacts
from gpuwitness.api import trace_check
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.machine import TraceCheck
from gpuwitness.evidence.processes import ProcessKey
from gpuwitness.sources.runner import selftest_store
from gpuwitness.units import FOREVER

_tried: set[str] = set()
"""The GPUs whose trace this process has checked. One that stayed silent is not checked for every block."""
_passed: list[TraceCheck] = []
"""For a process that cannot store them."""


class Settling:
    """Follows an analysis whose sources have begun. `root` is the process that is watched."""

    def __init__(self, analysis: Analysis, root: ProcessKey | None) -> None:
        self._analysis, self._root, self._host = analysis, root, analysis.process_table.host
        self._checked: list[Device] = []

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
            is_unnamed = not gpu.ids.pids_are_ours and not device.process_list.memory.has_unlisted_holder(
                FOREVER
            )
            if is_unproven or is_unnamed:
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

    def needs_samples(self) -> bool:
        """Whether load samples that are still to come could bear on the report.

        They cannot where nobody else has had a context, and the job's work needs no sample.
        """
        return not all(
            self._is_alone(gpu) and not self._has_load_to_show(gpu) for gpu in self._analysis.devices.values()
        )

    def _is_traced(self, device: Device) -> bool:
        """By NVIDIA's desktop driver, where an idle context stays on the engine."""
        intervals = self._analysis.coverage_log.intervals(device.gpu.uuid, "trace")
        return any(each.coverage.needs_census and not each.coverage.evicts_idle for each in intervals)

    def _job_pids(self, device: Device) -> list[int]:
        """A pid for each of its processes that has had a context."""
        found = filter(None, map(self._analysis.process_table.process, device.process_list.lifetimes))
        return [process.pid for process in found if self._root in (process.key, *process.ancestors)]

    def _is_alone(self, device: Device) -> bool:
        listed, log = device.process_list, self._analysis.coverage_log
        # In a PID namespace, matching the job to its pid takes the time after its first stay too.
        is_empty = not listed.lifetimes and listed.memory.has_unlisted_holder(FOREVER) is False
        is_all_listed = self._analysis.process_table.in_host_pid_namespace or is_empty
        is_observed = self._is_traced(device) and log.intervals(device.gpu.uuid, "census") and not log.gaps
        return bool(is_observed and is_all_listed and len(self._job_pids(device)) == len(listed.lifetimes))

    def _has_load_to_show(self, device: Device) -> bool:
        """A context from before the block can work without a record, and one that remains may idle."""
        job, lifetimes = self._analysis.job, device.process_list.lifetimes.values()
        return any(job is None or each.first_ns <= job.t_ns or each.gone_ns is None for each in lifetimes)
