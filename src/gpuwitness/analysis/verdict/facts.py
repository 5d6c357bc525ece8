"""All that a rule may read, and the phrases that its messages share."""

import shlex
from collections.abc import Iterable, Iterator
from functools import cached_property

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.device import Device
from gpuwitness.analysis.measure.process_table import HIDDEN, UNSEEN, Owner
from gpuwitness.analysis.timing import SAMPLE_REACH_NS
from gpuwitness.analysis.verdict.copies import OUTSIDE, CopyFacts
from gpuwitness.analysis.verdict.coverage import CoverageFacts
from gpuwitness.analysis.verdict.neighbours import EXCUSED, Neighbours
from gpuwitness.analysis.verdict.roles import Roles
from gpuwitness.analysis.verdict.window import proven_window, ran_in_margin
from gpuwitness.evidence.job import Rules
from gpuwitness.report import Role, labels
from gpuwitness.units import US, format_duration, plural, round_up


class RunFacts:
    """The whole run. `options` replace those that the job ran under."""

    def __init__(self, analysis: Analysis, options: Rules | None = None) -> None:
        self.options = options or (analysis.job.rules if analysis.job else Rules())
        self.has_job, log = analysis.job is not None, analysis.coverage_log
        devices = sorted(analysis.devices.values(), key=lambda device: device.gpu.place_in_order)
        self.gpus = [GpuFacts(analysis, device, self.options) for device in devices]
        self.missing_ranks = analysis.missing_ranks
        self.refusals = sorted(log.refusals.values(), key=lambda refusal: refusal.cause)
        self.failed_sources = log.failures()
        self.is_cut_off = analysis.finished and (log.is_cut_off or (self.has_job and not analysis.job_end))

    @cached_property
    def named_gpus(self) -> list["GpuFacts"]:
        """By --gpu."""
        devices = [gpu.device for gpu in self.gpus]
        named = select_gpus(devices, self.options.gpus) if self.options.gpus and devices else []
        return [gpu for gpu in self.gpus if gpu.device in named]


class GpuFacts:
    """One GPU. An owner is a process, or another holder of time such as pid 0, which is all other users."""

    def __init__(self, analysis: Analysis, device: Device, options: Rules) -> None:
        self.device, self.options, gpu = device, options, device.gpu
        self.name, self.number = gpu.name or gpu.uuid, gpu.uuid if gpu.index is None else f"GPU {gpu.index}"
        self.is_mig, self.is_vgpu, self.trace_is_empty = gpu.mig, gpu.vgpu, not device.decoder.record_count
        self.ids = ids = Resolver(analysis, device, options.allow)
        self.window = window = proven_window(ids) if analysis.job else None
        self.coverage = CoverageFacts(ids, options)
        self.roles = Roles(ids, options, window, self.coverage.census_is_timely)
        self.neighbours = Neighbours(ids, options, window, self.roles, self.coverage)
        self.copies = window and CopyFacts(ids, options, window, self.roles, self.coverage, self.neighbours)
        self.holders = (
            [owner for owner, t in ids.lifetimes.items() if t.may_overlap(*window)] if window else []
        )
        """Those that, by the lists, may have held a context in the window."""

    def is_excused(self, owner: Owner) -> bool:
        """It is the job, a display, or named by --allow."""
        return self.roles[owner] in EXCUSED

    def is_contention(self, owner: Owner) -> bool:
        """It computed in the window, and --tolerate does not cover that."""
        return owner in self.neighbours.intruders and not self.neighbours.are_tolerated

    @cached_property
    def in_margin(self) -> list[Owner]:
        owners = [owner for owner in self.ids.owners if self.roles[owner] in ("other", "unknown", "system")]
        # The excuse of pid 0 rests on who held a context in the proven window.
        owners += [HIDDEN] if self.ids.hidden_by_proc and HIDDEN not in owners else []
        return ran_in_margin(self.ids, self.window, owners)

    @property
    def may_have_job(self) -> bool:
        """It was seen on this GPU, or it would matter if it had been here unseen."""
        ids = self.ids
        is_seen = self.window or ids.job_has_kernels
        is_doubted = self.coverage.is_unobserved or ids.may_hide_part_of_job or ids.lists_host_pids
        return bool(is_seen or is_doubted or self.in_margin)

    @property
    def is_left_to_other_ranks(self) -> bool:
        """Only they used it, and their own observers judge it."""
        ids = self.ids
        has_only_others = ids.other_ranks and ids.other_ranks == ids.job_owners
        if not has_only_others or ids.job_has_kernels or ids.may_hide_part_of_job:
            return False
        return not (self.coverage.gaps or self.in_margin or self.neighbours.unidentified)

    @cached_property
    def job_may_have_computed(self) -> bool:
        return self.may_have_computed(self.ids.job_owners)

    def may_have_computed(self, job: set[Owner]) -> bool:
        """A stay in the window is theirs or may be, or a sample names one where the trace shows nothing."""
        neighbours = self.neighbours
        if neighbours.unidentified or any(map(neighbours.stays, job)):
            return True
        # A process's sample is the mean since our last call, so the device too must show load in the window.
        has_load = self.window and self.device.unloaded_since_ns > self.window.start_ns
        needs_samples = self.ids.job_had_context_before or not self.coverage.trace_is_whole
        is_named = any(neighbours.is_sampled(owner, 0, SAMPLE_REACH_NS) for owner in job)
        return bool(has_load and needs_samples and is_named)

    def other_engine_work(self) -> Iterator[tuple[bool, dict[str, object]]]:
        """Traced copy or video work in the window of an owner that is not excused: whether that is proven
        not to be the job, and the values for a message.
        """
        for (engine, owner), series in self.device.other_engines.work.items() if self.window else ():
            work = series.touching(self.window) if self.window else []
            if work and owner != UNSEEN and not self.is_excused(owner):
                busy = format_duration(round(sum(busy_ns for _, busy_ns in work)))
                is_other = self.roles[owner] == "other" or self.ids.belongs(owner) is False
                yield is_other, self.about(owner) | {"engine": engine, "busy": busy}

    def final_role(self, owner: Owner) -> tuple[Role, str | None]:
        """For the report: its role once --tolerate is counted in, and the option that excuses it."""
        if owner in self.neighbours.intruders and self.neighbours.are_tolerated:
            return "allowed", f"--tolerate {format_duration(self.options.tolerate_ns).replace(' ', '')}"
        role, word = self.roles[owner], self.roles.allowed_by(owner)
        return role, f"--allow {shlex.quote(word)}" if word and role == "allowed" else None

    # Phrases

    def about(self, owner: Owner) -> dict[str, object]:
        """The values of {who}, {did} and {allow} in a message."""
        identity = self.ids.identify(owner)
        who = labels.title(identity)
        who = who if identity.name else who[0].upper() + who[1:]
        return {"who": who, "did": self._did(owner), "allow": self._allow([owner])}

    def about_suspects(self) -> dict[str, object]:
        """The values of {holders} and {allow}, for those that may have copied."""
        suspects = self.copies.suspects if self.copies else []
        is_unlisted = bool(self.copies and self.copies.has_unlisted_suspect)
        states = {True: "was not asleep throughout", False: "its threads cannot be seen"}
        sleep = self.ids.analysis.sleep
        named = [(self.about(owner)["who"], sleep.is_visible(owner.process)) for owner in suspects[:3]]
        said = [f"{who} held a context and {states[is_visible]}" for who, is_visible in named]
        said += [f"So did {len(suspects) - 3:,} more"] * (len(suspects) > 3)
        said += ["A process outside this PID namespace may have held a context"] * is_unlisted
        return {"holders": ". ".join(said), "allow": self._allow(suspects, *[OUTSIDE] * is_unlisted)}

    def suggested_options(self, intruder: Owner) -> str:
        """The end of a remedy: the options that would excuse it."""
        options, client = [], self.ids.clients.get(intruder)
        if client and client.name:  # Windows cannot tell graphics from compute, so the user has to say which
            options += [f"{option} {shlex.quote(client.name)}" for option in ("--allow", "--display")]
        elif intruder != HIDDEN:
            options.append(self._allow([intruder]))
        elif self.ids.pids_are_ours and (holders := self.roles.hidden_holders()):
            options.append(self._allow(owner for owner in holders if self.roles[owner] != "display"))
        if self.neighbours.intrusion_ns is not None and self.copies and self.copies.can_tolerate(intruder):
            options.append(f"--tolerate {round_up(self.neighbours.intrusion_ns)}")
        return f", or excuse it with {' or '.join(options)}" if any(options) else ""

    def _allow(self, owners: Iterable[Owner], *words: str) -> str:
        pids = ((who := self.ids.identify(owner)).pid or who.driver_pid for owner in owners)
        return " ".join(f"--allow {word}" for word in [*pids, *words])

    def _did(self, owner: Owner) -> str:
        """Its time at work, which is what it took from the job. It may have held the engine for longer."""
        if (stays := self.neighbours.stays(owner)) is None:
            return "computed while the job was on the GPU, by the driver's lists and samples"
        figures = self.neighbours.figures(owner)
        if figures.busy_ns and figures.busy_ns >= US:
            busy = f"about {format_duration(figures.busy_ns)}"
        else:
            busy = f"up to {format_duration(figures.busy_high_ns or stays.held_ns)}"
        return f"computed for {busy} in {plural(stays.stays, 'stay')} while the job was on the GPU"
