"""What is not proven: that the job ran, whose time was whose, and that nobody else could have run."""

from collections.abc import Iterator

from gpuwitness.analysis.measure.process_table import HIDDEN, KERNEL, RESIDENT, UNSEEN, Owner
from gpuwitness.analysis.measure.trace_health import SAMPLE_REACH_NS
from gpuwitness.analysis.summary.kernels import workloads
from gpuwitness.analysis.verdict.contention import Contention
from gpuwitness.analysis.verdict.phrases import did, who
from gpuwitness.analysis.verdict.reasons import reason
from gpuwitness.analysis.verdict.window import near_window
from gpuwitness.intervals import Interval
from gpuwitness.report import Reason
from gpuwitness.units import FOREVER, MS, format_duration

_NEW_CONTEXT_NS = 30 * MS
"""A new process needs longer than this to reach the engine."""


class Proof:
    def __init__(self, contention: Contention) -> None:
        self.resolver, self.rules, self.doubts = contention.resolver, contention.rules, contention.doubts
        self.cast, self.contention = contention.cast, contention

    def reasons(self) -> Iterator[Reason]:
        cast, resolver = self.cast, self.resolver
        if cast.job_uses_mps:
            yield reason("mps")
        elif resolver.lists_host_pids and not resolver.job_owners:
            yield reason("host_pids_listed")
        elif cast.job_may_be_hidden:
            yield reason("hidden_job")
        elif suspects := [p for p in resolver.guests.suspects if self.cast.worked_in_window(p)]:
            yield from (
                reason("match_unproven", who=who(self.resolver, owner))
                for owner in suspects
                if not self.contention.surplus
            )
        elif not (self._job_computed() or self.contention.unidentified):
            # Kernels prove that the job ran. They cannot vouch for a source that failed to show it.
            has_kernels = any(map(resolver.belongs, workloads(resolver)))
            yield reason(
                "kernels_only" if has_kernels else "no_gpu_work",
                where=resolver.device.gpu.name or resolver.uuid,
            )
        for owner in () if self.contention.surplus or cast.job_uses_mps else self.contention.unidentified:
            if owner not in resolver.guests.suspects:
                yield reason("identity_unproven", who=who(self.resolver, owner), did=did(cast, owner))
        for owner in self._unidentified_in_samples():
            yield reason("identity_unproven", who=who(self.resolver, owner), did=did(cast, owner))
        yield from (
            reason("mps_neighbour", who=who(self.resolver, owner)) for owner in self._unexcused_mps_clients()
        )
        for owner in near_window(resolver, cast):
            if self.contention.is_tolerated or owner not in self.contention.intruders:
                yield reason("window_unproven", who=who(resolver, owner))
        if cast.in_window(KERNEL):
            yield reason("kernel_context", did=did(cast, KERNEL))
        if cast.window and cast.job_was_there_first and self.doubts.evidence == "traced":
            yield from self._unproven_resident(cast.window.start_ns)
        if pause := self._pause_behind_excused_pid_0():
            yield reason("census_late", detail=format_duration(pause.length_ns))
        yield from (reason("pid_reused", who=who(resolver, owner)) for owner in self._stays_after_leaving())
        yield from (reason("listed_briefly", who=who(resolver, owner)) for owner in self._listed_briefly())
        yield from (reason("descendant_remains", who=who(resolver, owner)) for owner in self._descendants())

    def _pause_behind_excused_pid_0(self) -> Interval | None:
        """In a pause between two polls, another user's process can come, work and go under that excuse."""
        window, resolver = self.cast.window, self.resolver
        if not window or self.cast.roles.get(HIDDEN) not in ("display", "allowed"):
            return None
        return next(iter(resolver.hidden_pauses(window)), None)

    def _stays_after_leaving(self) -> Iterator[Owner]:
        """Those of the job whose pid came back to the engine after the lists had lost the process."""
        resolver = self.resolver
        for owner in resolver.job_owners - resolver.clients.keys():
            listed = resolver.matches.groups[owner].listed if owner in resolver.matches.groups else {owner}
            gone = [
                resolver.lifetimes[each].gone_ns or FOREVER for each in listed if each in resolver.lifetimes
            ]
            if not gone and owner.process:
                gone = [resolver.process_table.exits_ns.get(owner.process, FOREVER)]
            span = resolver.device.traced.whole(owner)
            if span and gone and span.last_start_ns > max(gone) + _NEW_CONTEXT_NS:
                yield owner

    def _listed_briefly(self) -> Iterator[Owner]:
        """In a PID namespace, one that ends before it reaches the engine can be given a stranger's pid."""
        resolver = self.resolver
        for owner in resolver.job_owners & resolver.matches.groups.keys() & resolver.lifetimes.keys():
            if not (lifetime := resolver.lifetimes[owner]).ended_early:
                continue
            spans = filter(None, map(resolver.device.traced.whole, resolver.matches.groups[owner].traced))
            period = Interval(lifetime.first_ns, max(lifetime.last_ns, *(span.start_ns for span in spans)))
            if any(
                map(period.touches, resolver.census_pauses)
            ) or not resolver.device.process_list.memory.is_all_listed(period):
                yield owner

    def _descendants(self) -> Iterator[Owner]:
        """Those that the command left on the GPU. What was attached to may go on."""
        resolver, job, end = self.resolver, self.resolver.analysis.job, self.resolver.analysis.job_end
        if not (job and end and end.status is not None):
            return
        for owner in resolver.job_owners & resolver.lifetimes.keys():
            process = resolver.process(owner)
            is_alive = process and process.key not in resolver.process_table.exits_ns
            if (
                process
                and is_alive
                and resolver.lifetimes[owner].gone_ns is None
                and not set(job.roots[:1]).isdisjoint(process.ancestors)
            ):
                yield owner

    def _unidentified_in_samples(self) -> Iterator[Owner]:
        """Without a trace, only the samples speak of a process that `/proc` does not show."""
        resolver, window = self.resolver, self.cast.window
        if window and self.doubts.evidence == "sampled" and not self.cast.job_uses_mps:
            unknown = (
                p for p in resolver.lifetimes if self.cast.roles[p] == "unknown" and p not in resolver.clients
            )
            yield from (owner for owner in unknown if resolver.device.sampled.within(owner, *window))

    def _unexcused_mps_clients(self) -> list[Owner]:
        """All clients run under the first one's pid, so its excuse would cover them too."""
        window, lifetimes = self.cast.window, self.resolver.lifetimes
        clients = [owner for owner, lifetime in lifetimes.items() if "mps" in lifetime.kinds]
        excused = [owner for owner in clients if self.cast.roles[owner] in ("allowed", "display")]
        if not window or self.cast.job_uses_mps or not any(map(self.cast.in_window, excused)):
            return []
        return [owner for owner in clients if owner not in excused and lifetimes[owner].overlaps(*window)]

    def _job_computed(self) -> bool:
        """By the trace, or by a sample where the trace has nothing to show."""
        window, device, job = self.cast.window, self.resolver.device, self.resolver.job_owners
        if window is None:
            return False
        samples_count = self.cast.job_was_there_first or not self.doubts.trace_is_whole
        # A process's sample is the mean since our last call, so its load may be from before the window.
        samples_count &= device.unloaded_since_ns > window.start_ns
        reach = window.start_ns, window.end_ns + SAMPLE_REACH_NS  # a sample is stamped after its work
        return any(
            self.cast.in_window(p) or (samples_count and device.sampled.within(p, *reach)) for p in job
        )

    def _unproven_resident(self, start_ns: int) -> Iterator[Reason]:
        """Whoever holds the engine as the window opens can compute without leaving a record."""
        resolver, occupancy = self.resolver, self.resolver.device.traced
        alone = resolver.process_table.in_host_pid_namespace and all(
            self.cast.roles[owner] == "job"
            for owner, lifetime in resolver.lifetimes.items()
            if lifetime.preexisting
        )
        for owner in occupancy.holders_at(start_ns):
            if owner in (RESIDENT, UNSEEN):
                if not alone:
                    yield reason("resident_unproven", detail="we cannot tell who held the engine at first")
            elif self.cast.roles[owner] not in ("job", "allowed", "display") and (
                self.contention.is_tolerated
                or owner not in self.contention.intruders  # this stay is not in the tolerated sum
            ):
                yield reason(
                    "resident_unproven", detail=f"{who(self.resolver, owner)} held the engine at first"
                )
        successor = resolver.device.stay_owners.first_started
        if successor and not alone and successor == resolver.device.stay_owners.resident:
            yield reason(
                "resident_unproven", detail="the trace's first record has it coming back from nowhere"
            )

    def strictness(self) -> Iterator[Reason]:
        window, strict = self.cast.window, self.rules.strict
        rests_on_census = self.rules.accept_sampled and self.doubts.evidence == "sampled"
        if not (window and (strict or rests_on_census)):
            return
        for owner, lifetime in self.resolver.lifetimes.items() if strict else ():
            excused = (
                self.cast.roles[owner] in ("job", "allowed", "display") or owner in self.contention.intruders
            )
            if lifetime.overlaps(*window) and not excused:
                yield reason("bystander", who=who(self.resolver, owner))
        if not (self.resolver.process_table.in_host_pid_namespace or self.resolver.clients):
            yield reason("census_incomplete", detail="it leaves out everyone outside this PID namespace")
        elif strict and not self.doubts.census_is_timely:
            yield reason("census_incomplete", detail="it was not read all the time")
