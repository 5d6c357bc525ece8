"""NVML's lists of who holds a context, its load samples, its counters and its clocks, as evidence."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from gpuwitness.evidence.coverage import Coverage, Gap, Kind
from gpuwitness.evidence.engine import LoadSamples
from gpuwitness.evidence.machine import Gauges, Gpu
from gpuwitness.evidence.processes import SHORTEST_CONTEXT_NS, Census, ContextKind, Holder, unlisted_bytes
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.identities import Identities
from gpuwitness.sources.nvidia import DEVICE_PREFIX, OTHER_ENGINES, major_of, refusals
from gpuwitness.sources.nvidia.clock_speeds import ClockReader
from gpuwitness.sources.nvidia.counters import GpmCounters, PcieCounters, open_counters
from gpuwitness.sources.nvidia.nvml import NOT_SUPPORTED, Nvml, NvmlError, optional
from gpuwitness.sources.nvidia.power import RuntimePower
from gpuwitness.sources.nvidia.quiet import Quiet
from gpuwitness.sources.nvidia.samples import Sampler
from gpuwitness.sources.nvidia.xid_errors import XidReader
from gpuwitness.sources.procfs import Procfs
from gpuwitness.sources.system import Clock, Files
from gpuwitness.sources.threads import Threads
from gpuwitness.units import MS, SECOND

TIMELY_NS = 250 * MS
"""A longer pause between two polls could hide a process's whole life. Real ones have reached 160 ms."""

_KINDS: tuple[ContextKind, ...] = get_args(ContextKind)
_LOCKED_NS = 3 * MS
"""The lists take this long only if someone holds the driver's lock, as an allocation does."""
_SLOWEST_CLOCKS_NS = 200 * MS
_PID_LIMIT = 1 << 22
_TRANSLATES_SAMPLES_FROM = 570
"""Before this release, samples have the host's pids in any PID namespace."""
_NOT_AVAILABLE = (1 << 64) - 1


@dataclass
class _ListedGpu:
    """What the source keeps about one GPU between polls."""

    index: int
    uuid: str
    sampler: Sampler
    clocks: ClockReader
    xids: XidReader
    quiet: Quiet
    is_quiet: bool = False
    holders: tuple[Holder, ...] | None = None
    used_bytes: tuple[int, ...] = ()
    polled_ns: int | None = None
    is_unshared: bool = False
    """It was seen empty, and has had at most one holder since. Copies can then only be that one's."""
    unshared_ns: int = 0
    counters: GpmCounters | PcieCounters | None = None
    """Read only while the GPU may be shared, since they cost more than the lists."""


class NvmlSource:
    """Polls NVML for every GPU. `platforms.PollIntervals` explains the arguments."""

    def __init__(
        self,
        period_ns: int = 20 * MS,
        samples_ns: int = SECOND,
        nvml: Nvml | None = None,
        files: Files | None = None,
        clock: Clock | None = None,
        clocks_ns: int = 100 * MS,
        job_is_new: bool = False,
        shows_idle_gpus: bool = False,
        awaits_counters: bool = True,
        alone_samples_ns: int = 0,
        reads_energy: bool = True,
    ) -> None:
        self.period_ns = self._usual_period_ns = period_ns
        self._is_monitor, self._reads_energy = period_ns > SHORTEST_CONTEXT_NS, reads_energy
        self._samples_ns, self._clocks_ns = samples_ns, clocks_ns
        self._job_is_new, self._shows_idle_gpus = job_is_new, shows_idle_gpus
        self._awaits_counters, self._alone_samples_ns = awaits_counters, alone_samples_ns
        self._nvml, self._files, self._clock = nvml or Nvml(), files, clock or Clock()
        self._procfs = Procfs(files, self._clock)
        self._identities = Identities(self._procfs, self._clock, DEVICE_PREFIX)
        self._threads, self._watched_pids = Threads(self._procfs, self._clock), set[int]()
        self._gpus: list[_ListedGpu] = []
        self._working: dict[tuple[str, Kind], bool] = {}
        self._sampled_ns = self._gauged_ns = self._clocks_due_ns = 0
        self._pids_changed_ns = self._costly_ns = 0
        self._power: RuntimePower | None = None
        """Only while the GPUs are released."""
        self._sleep: tuple[str, ...] | None = None

    def open(self) -> Iterator[AnyRecord]:
        try:
            count = self._nvml.start()
        except NvmlError as error:
            yield refusals.nvml(None, "census", error.code, str(error))
            return
        yield from self._open_gpus(count)

    def poll(self, final: bool) -> Iterator[AnyRecord]:
        yield from self._read_counters(final=False)
        counted_ns = self._clock.now_ns()
        if self._power:
            yield from self._samples_of_sleep(self._power)
        else:
            yield from self._poll(final or self._clock.now_ns() - self._sampled_ns >= self._samples_ns, final)
        yield from self._identities.recheck(final)
        # While a context is destroyed each call waits for the driver, and PCIe's counts soon wrap.
        if final or self._clock.now_ns() - counted_ns > _LOCKED_NS:
            yield from self._read_counters(final)

    def release(self, is_released: bool) -> Iterator[AnyRecord]:
        if is_released and not self._power:
            self._power, self._sleep = RuntimePower(self._files), None
            for gpu in self._gpus:
                self._working[gpu.uuid, "census"], gpu.counters = False, None
                yield refusals.released(gpu.uuid, "census")
            self._nvml.stop()
        elif self._power and not is_released:
            self._power, self._gpus = None, []
            yield from self._open_gpus(self._nvml.start())

    def close(self) -> None:
        """NVML needs no shutdown in a process that is about to end."""

    def _read_counters(self, final: bool) -> Iterator[AnyRecord]:
        counters = [gpu.counters for gpu in self._gpus if gpu.counters]
        if final and self._awaits_counters and (age_ns := max((each.age_ns for each in counters), default=0)):
            self._clock.sleep(age_ns + 5 * MS)  # or the end would be missing
        for each in counters:
            with suppress(NvmlError):  # a period without a reading is unknown
                yield from each.read(final)

    def _samples_of_sleep(self, power: RuntimePower) -> Iterator[LoadSamples]:
        """A GPU that is turned off has no load."""
        start_ns, end_ns = self._sampled_ns, self._clock.now_ns()
        before, self._sleep = self._sleep, power.sleep()
        self._sampled_ns = end_ns
        if before and before == self._sleep:
            yield from (LoadSamples(gpu.uuid, [(start_ns, end_ns, 0.0)], []) for gpu in self._gpus)

    def _open_gpus(self, count: int) -> Iterator[AnyRecord]:
        for index in range(count):
            yield from self._open_gpu(index)
        yield from self._poll(slow_calls=True)

    def _open_gpu(self, index: int) -> Iterator[AnyRecord]:
        nvml = self._nvml
        try:
            uuid = nvml.uuid(index)
        except NvmlError as error:  # a lost GPU must not hide the others
            yield Gpu(stand_in := f"unknown-{index}", index=index)
            yield refusals.nvml(stand_in, "census", error.code, str(error))
            return
        clocks = ClockReader(nvml, self._clock, index, uuid, max(self._clocks_ns, self._usual_period_ns))
        sampler, xids = Sampler(nvml, self._clock, index, uuid), XidReader(nvml, self._clock, index, uuid)
        quiet = Quiet(self._job_is_new, follows_holders=not self._shows_idle_gpus)
        self._gpus.append(_ListedGpu(index, uuid, sampler, clocks, xids, quiet))
        yield Gpu(
            uuid,
            name=optional(nvml.name, index),
            index=index,
            driver=optional(nvml.driver),
            mig=optional(nvml.has_mig, index),
            vgpu=optional(nvml.is_vgpu, index),
        )

    def _poll(self, slow_calls: bool, final: bool = False) -> Iterator[AnyRecord]:
        """The lists cost microseconds. Samples cost milliseconds, but NVML keeps their history."""
        were_quiet = [gpu for gpu in self._gpus if gpu.is_quiet]
        for gpu in self._gpus:
            gpu.is_quiet = self._is_quiet(gpu) and not final
            if slow_calls or self._is_due(gpu):
                yield from self._attempt(gpu, "census", self._census(gpu, repeat=slow_calls))
                gpu.is_quiet = gpu.is_quiet and self._is_quiet(gpu)
        stirred = [gpu for gpu in were_quiet if not gpu.is_quiet]
        periods_ns = (gpu.counters.longest_period_ns for gpu in self._gpus if gpu.counters)
        self.period_ns = min([self._usual_period_ns, self._clocks_ns, *periods_ns])
        if slow_calls or stirred or self._clock.now_ns() >= self._clocks_due_ns - self.period_ns // 2:
            yield from self._clocks_and_xids(slow_calls)
        pids = {holder.pid for gpu in self._gpus if not gpu.is_unshared for holder in gpu.holders or ()}
        if slow_calls or pids != self._watched_pids:
            self._watched_pids = pids
            yield from self._threads.read(pids)
        if slow_calls:
            self._sampled_ns = self._clock.now_ns()
            if costly_calls := final or not self._spares_the_job():
                self._costly_ns = self._sampled_ns
                for gpu in self._gpus:
                    yield from self._attempt(gpu, "samples", gpu.sampler.read())
            yield from self._gauges_due(final, costly_calls and self._reads_energy)

    def _spares_the_job(self) -> bool:
        """Samples and energy hold the driver's lock for 6 ms together, and can be read late."""
        is_alone = all(gpu.is_unshared or gpu.is_quiet for gpu in self._gpus)
        has_settled = self._costly_ns > self._pids_changed_ns + SECOND
        return is_alone and has_settled and self._sampled_ns - self._costly_ns < self._alone_samples_ns

    def _gauges_due(self, final: bool, with_energy: bool) -> Iterator[Gauges]:
        """Of a quiet GPU we read only the energy, since the job may yet come to it."""
        if final or self._sampled_ns - self._gauged_ns >= SECOND:
            self._gauged_ns = self._sampled_ns
            for gpu in self._gpus:
                energy = optional(self._nvml.energy_millijoules, gpu.index) if with_energy else None
                if self._is_shown(gpu):
                    yield self._gauges(gpu, energy)
                elif energy is not None:
                    yield Gauges(gpu.uuid, self._clock.now_ns(), energy_millijoules=energy)

    def _is_quiet(self, gpu: _ListedGpu) -> bool:
        return len(self._gpus) > 1 and gpu.quiet.is_quiet(self._clock.now_ns())

    def _is_due(self, gpu: _ListedGpu) -> bool:
        since_ns, usual_ns = self._clock.now_ns() - (gpu.polled_ns or 0), self._usual_period_ns
        if self._is_monitor and since_ns + self.period_ns < usual_ns:  # the poll is for the PCIe counters
            return False
        if not gpu.is_quiet:
            return True
        # A quiet GPU whose lists are refused, as with MIG, is asked only with the slow calls.
        return self._working[gpu.uuid, "census"] and gpu.quiet.is_due(since_ns, self.period_ns)

    def _is_shown(self, gpu: _ListedGpu) -> bool:
        return self._shows_idle_gpus or not gpu.is_quiet

    def _clocks_and_xids(self, slow_calls: bool) -> Iterator[AnyRecord]:
        """Where they are slow, as with many GPUs, they are read less often, to take a tenth of the time."""
        start_ns = self._clock.now_ns()
        for gpu in self._gpus:
            yield from gpu.clocks.read() if self._is_shown(gpu) else ()
            yield from gpu.xids.read() if slow_calls or not gpu.is_quiet else ()
        paced_ns = min(10 * (self._clock.now_ns() - start_ns), _SLOWEST_CLOCKS_NS)
        self._clocks_due_ns = start_ns + max(self._clocks_ns, paced_ns)

    def _attempt(self, gpu: _ListedGpu, kind: Kind, reading: Iterator[AnyRecord]) -> Iterator[AnyRecord]:
        """Declares coverage when a reading starts to work, and withdraws it when one fails."""
        was_working = self._working.get((gpu.uuid, kind))
        try:
            records = list(reading)
        except NvmlError as error:
            self._working[gpu.uuid, kind] = False
            if was_working is not False:
                yield refusals.nvml(gpu.uuid, kind, error.code, str(error))
            return
        if not was_working:
            self._working[gpu.uuid, kind] = True
            has_driver_pids = kind == "samples" and self._samples_have_host_pids()
            yield Coverage(gpu.uuid, kind, blind_to=OTHER_ENGINES, has_driver_pids=has_driver_pids)
        yield from records

    def _samples_have_host_pids(self) -> bool:
        is_old = major_of(optional(self._nvml.driver)) < _TRANSLATES_SAMPLES_FROM
        return is_old and not self._procfs.in_host_pid_namespace

    def _census(self, gpu: _ListedGpu, repeat: bool) -> Iterator[AnyRecord]:
        t_ns, quiet = self._clock.now_ns(), gpu.quiet
        before, previous_ns = gpu.holders, gpu.polled_ns
        may_hold = gpu.is_quiet and self._working[gpu.uuid, "census"]
        if may_hold and before is not None and quiet.lists_hold(t_ns, self._used_now(gpu)):
            holders, used, has_changed = before, gpu.used_bytes, False
        else:
            holders, used = self._read_lists(gpu)
            has_changed, pids = (holders, used) != (before, gpu.used_bytes), {each.pid for each in holders}
            earlier_pids = {each.pid for each in before or ()}
            has_newcomer = not pids <= earlier_pids
            if before is None or pids != earlier_pids:
                self._pids_changed_ns = t_ns
            if has_newcomer and quiet.used_bytes is not None and quiet.used_bytes == self._used_now(gpu):
                previous_ns = quiet.listed_ns  # the memory did not show it, so it may have come at any time
            quiet.note_lists(t_ns, pids, has_changed)
        gpu.holders, gpu.used_bytes, gpu.polled_ns = holders, used, t_ns
        pause_ns = t_ns - (previous_ns or t_ns)
        if pause_ns > max(TIMELY_NS, 2 * self._usual_period_ns):
            yield Gap(gpu.uuid, "census_late", t_ns - pause_ns, t_ns)
        if has_changed or repeat or pause_ns > SHORTEST_CONTEXT_NS > self._usual_period_ns:
            # A pid whose memory has changed may have passed to another process since the last poll.
            changed = set(holders).difference(before or ())
            yield from self._identities.describe_listed(sorted(holder.pid for holder in changed))
            yield Census(gpu.uuid, t_ns, holders, previous_ns, used)
            self._note_sharing(gpu, holders, is_first=before is None)

    def _read_lists(self, gpu: _ListedGpu) -> tuple[tuple[Holder, ...], tuple[int, ...]]:
        start_ns = self._clock.now_ns()
        # The lists wait for the driver's lock, and so always find a loop of allocations at the same point.
        used_before, holders, used_after = self._used(gpu), self._holders(gpu.index), self._used(gpu)
        used = (*used_before, *used_after)
        if not gpu.is_unshared and self._clock.now_ns() - start_ns > _LOCKED_NS:
            for _ in range(3):
                self._clock.sleep(_LOCKED_NS)
                used += self._used(gpu)
        return holders, used

    def _used_now(self, gpu: _ListedGpu) -> int | None:
        return (optional(self._nvml.memory_bytes, gpu.index) or (None,))[0]

    def _used(self, gpu: _ListedGpu) -> tuple[int, ...]:
        """It shows holders outside our PID namespace, and the allocations of a neighbour."""
        if gpu.is_unshared and self._procfs.in_host_pid_namespace:
            return ()
        return () if (used_bytes := self._used_now(gpu)) is None else (used_bytes,)

    def _note_sharing(self, gpu: _ListedGpu, holders: tuple[Holder, ...], is_first: bool) -> None:
        count = len(holders)
        if not self._procfs.in_host_pid_namespace:
            count += not gpu.used_bytes or unlisted_bytes(gpu.used_bytes[-1], holders) > 0
        was_unshared, gpu.is_unshared = gpu.is_unshared, count == 0 or (count == 1 and gpu.is_unshared)
        if gpu.is_unshared and not was_unshared:
            gpu.unshared_ns = self._clock.now_ns()
        elif gpu.is_unshared and self._clock.now_ns() - gpu.unshared_ns > SECOND:  # the last readings are in
            gpu.counters = None
        elif not (gpu.is_unshared or gpu.counters) and (was_unshared or is_first):
            gpu.counters = open_counters(self._nvml, self._clock, gpu.index, gpu.uuid, self._is_monitor)

    def _holders(self, index: int) -> tuple[Holder, ...]:
        found: dict[int, Holder] = {}
        for kind in _KINDS:
            try:
                rows = self._nvml.holders(index, kind)
            except NvmlError as error:
                if kind == "mps" and error.code == NOT_SUPPORTED:  # a GPU without MPS
                    continue
                raise
            for pid, size in rows:
                if not 0 < pid <= _PID_LIMIT:
                    raise NvmlError(None, f"NVML listed {pid}, which cannot be a pid")
                kinds = found[pid].kinds if pid in found else ()
                memory = None if size == _NOT_AVAILABLE else size
                found[pid] = Holder(pid, kinds if kind in kinds else (*kinds, kind), memory)
        return tuple(found[pid] for pid in sorted(found))

    def _gauges(self, gpu: _ListedGpu, energy_millijoules: int | None) -> Gauges:
        nvml, index = self._nvml, gpu.index
        used, total = optional(nvml.memory_bytes, index) or (None, None)
        return Gauges(
            gpu.uuid,
            self._clock.now_ns(),
            memory_used_bytes=used,
            memory_total_bytes=total,
            power_watts=optional(nvml.power_watts, index),
            power_limit_watts=optional(nvml.power_limit_watts, index),
            temperature_celsius=optional(nvml.temperature_celsius, index),
            energy_millijoules=energy_millijoules,
        )
