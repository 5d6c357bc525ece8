"""What is not proven: that the job ran, whose time was whose, and that nobody else could have run."""

from collections.abc import Iterator

from gpuwitness.analysis.activity.summary import workloads
from gpuwitness.analysis.contention import Contention
from gpuwitness.analysis.fringe import near_window
from gpuwitness.analysis.liveness import SAMPLE_REACH_NS
from gpuwitness.analysis.phrases import did, who
from gpuwitness.analysis.reasons import reason
from gpuwitness.analysis.roster import HIDDEN, KERNEL, RESIDENT, UNSEEN, Party
from gpuwitness.analysis.series import Period
from gpuwitness.report import Reason
from gpuwitness.units import FOREVER, MS, format_duration

_NEW_CONTEXT_NS = 30 * MS
"""A new process needs longer than this to reach the engine."""


class Proof:
    def __init__(self, contention: Contention) -> None:
        self.scene, self.rules, self.doubts = contention.scene, contention.rules, contention.doubts
        self.cast, self.contention = contention.cast, contention

    def reasons(self) -> Iterator[Reason]:
        cast, scene = self.cast, self.scene
        if cast.job_uses_mps:
            yield reason("mps")
        elif scene.lists_host_pids and not scene.job_parties:
            yield reason("host_pids_listed")
        elif cast.job_may_be_hidden:
            yield reason("hidden_job")
        elif suspects := [p for p in scene.kinship.suspects if self.cast.worked_in_window(p)]:
            yield from (
                reason("match_unproven", who=who(self.scene, party))
                for party in suspects
                if not self.contention.surplus
            )
        elif not (self._job_computed() or self.contention.unidentified):
            # Kernels prove that the job ran. They cannot vouch for a source that failed to show it.
            has_kernels = any(map(scene.belongs, workloads(scene)))
            yield reason(
                "kernels_only" if has_kernels else "no_gpu_work", where=scene.device.gpu.name or scene.uuid
            )
        for party in () if self.contention.surplus or cast.job_uses_mps else self.contention.unidentified:
            if party not in scene.kinship.suspects:
                yield reason("identity_unproven", who=who(self.scene, party), did=did(cast, party))
        for party in self._unidentified_in_samples():
            yield reason("identity_unproven", who=who(self.scene, party), did=did(cast, party))
        yield from (
            reason("mps_neighbour", who=who(self.scene, party)) for party in self._unexcused_mps_clients()
        )
        for party in near_window(scene, cast):
            if self.contention.is_tolerated or party not in self.contention.intruders:
                yield reason("window_unproven", who=who(scene, party))
        if cast.in_window(KERNEL):
            yield reason("kernel_context", did=did(cast, KERNEL))
        if cast.window and cast.job_was_there_first and self.doubts.evidence == "traced":
            yield from self._unproven_resident(cast.window.start_ns)
        if pause := self._pause_behind_excused_pid_0():
            yield reason("census_late", detail=format_duration(pause.length_ns))
        yield from (reason("pid_reused", who=who(scene, party)) for party in self._stays_after_leaving())
        yield from (reason("listed_briefly", who=who(scene, party)) for party in self._listed_briefly())
        yield from (reason("descendant_remains", who=who(scene, party)) for party in self._descendants())

    def _pause_behind_excused_pid_0(self) -> Period | None:
        """In a pause between two polls, another user's process can come, work and go under that excuse."""
        window, scene = self.cast.window, self.scene
        if not window or self.cast.roles.get(HIDDEN) not in ("display", "allowed"):
            return None
        return next(iter(scene.hidden_pauses(window)), None)

    def _stays_after_leaving(self) -> Iterator[Party]:
        """Those of the job whose pid came back to the engine after the lists had lost the process."""
        scene = self.scene
        for party in scene.job_parties - scene.clients.keys():
            listed = scene.matches.groups[party].listed if party in scene.matches.groups else {party}
            gone = [scene.tenures[each].gone_ns or FOREVER for each in listed if each in scene.tenures]
            if not gone and party.process:
                gone = [scene.roster.exits_ns.get(party.process, FOREVER)]
            span = scene.device.traced.whole(party)
            if span and gone and span.last_start_ns > max(gone) + _NEW_CONTEXT_NS:
                yield party

    def _listed_briefly(self) -> Iterator[Party]:
        """In a PID namespace, one that ends before it reaches the engine can be given a stranger's pid."""
        scene = self.scene
        for party in scene.job_parties & scene.matches.groups.keys() & scene.tenures.keys():
            if not (tenure := scene.tenures[party]).ended_early:
                continue
            spans = filter(None, map(scene.device.traced.whole, scene.matches.groups[party].traced))
            period = Period(tenure.first_ns, max(tenure.last_ns, *(span.start_ns for span in spans)))
            if any(map(period.touches, scene.census_pauses)) or not scene.device.holders.memory.is_all_listed(
                period
            ):
                yield party

    def _descendants(self) -> Iterator[Party]:
        """Those that the command left on the GPU. What was attached to may go on."""
        scene, job, end = self.scene, self.scene.analysis.job, self.scene.analysis.job_end
        if not (job and end and end.status is not None):
            return
        for party in scene.job_parties & scene.tenures.keys():
            process = scene.process(party)
            is_alive = process and process.key not in scene.roster.exits_ns
            if (
                process
                and is_alive
                and scene.tenures[party].gone_ns is None
                and not set(job.roots[:1]).isdisjoint(process.ancestors)
            ):
                yield party

    def _unidentified_in_samples(self) -> Iterator[Party]:
        """Without a trace, only the samples speak of a process that `/proc` does not show."""
        scene, window = self.scene, self.cast.window
        if window and self.doubts.evidence == "sampled" and not self.cast.job_uses_mps:
            unknown = (p for p in scene.tenures if self.cast.roles[p] == "unknown" and p not in scene.clients)
            yield from (party for party in unknown if scene.device.sampled.within(party, *window))

    def _unexcused_mps_clients(self) -> list[Party]:
        """All clients run under the first one's pid, so its excuse would cover them too."""
        window, tenures = self.cast.window, self.scene.tenures
        clients = [party for party, tenure in tenures.items() if "mps" in tenure.kinds]
        excused = [party for party in clients if self.cast.roles[party] in ("allowed", "display")]
        if not window or self.cast.job_uses_mps or not any(map(self.cast.in_window, excused)):
            return []
        return [party for party in clients if party not in excused and tenures[party].overlaps(*window)]

    def _job_computed(self) -> bool:
        """By the trace, or by a sample where the trace has nothing to show."""
        window, device, job = self.cast.window, self.scene.device, self.scene.job_parties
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
        scene, ledger = self.scene, self.scene.device.traced
        alone = scene.roster.shares_driver_pids and all(
            self.cast.roles[party] == "job"
            for party, tenure in scene.tenures.items()
            if tenure.from_the_start
        )
        for party in ledger.holders_at(start_ns):
            if party in (RESIDENT, UNSEEN):
                if not alone:
                    yield reason("resident_unproven", detail="we cannot tell who held the engine at first")
            elif self.cast.roles[party] not in ("job", "allowed", "display") and (
                self.contention.is_tolerated
                or party not in self.contention.intruders  # this stay is not in the tolerated sum
            ):
                yield reason("resident_unproven", detail=f"{who(self.scene, party)} held the engine at first")
        successor = scene.device.owners.first_started
        if successor and not alone and successor == scene.device.owners.resident:
            yield reason(
                "resident_unproven", detail="the trace's first record has it coming back from nowhere"
            )

    def strictness(self) -> Iterator[Reason]:
        window, strict = self.cast.window, self.rules.strict
        rests_on_census = self.rules.accept_sampled and self.doubts.evidence == "sampled"
        if not (window and (strict or rests_on_census)):
            return
        for party, tenure in self.scene.tenures.items() if strict else ():
            excused = (
                self.cast.roles[party] in ("job", "allowed", "display") or party in self.contention.intruders
            )
            if tenure.overlaps(*window) and not excused:
                yield reason("bystander", who=who(self.scene, party))
        if not (self.scene.roster.shares_driver_pids or self.scene.clients):
            yield reason("census_incomplete", detail="it leaves out everyone outside this PID namespace")
        elif strict and not self.doubts.census_is_timely:
            yield reason("census_incomplete", detail="it was not read all the time")
