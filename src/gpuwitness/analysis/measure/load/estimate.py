"""One round of the estimate: from the burst model to the work in each piece, and back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load import idle_tails, periodic, probabilities
from gpuwitness.analysis.measure.load.burst_model import BurstCounts, BurstModel
from gpuwitness.analysis.measure.load.pieces import Pieces
from gpuwitness.analysis.measure.load.stay_patterns import StayPatterns
from gpuwitness.analysis.measure.load.switch_costs import Costs
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.intervals import Floats, Ints
from gpuwitness.units import MS, SECOND

_SAMPLE_VARIANCE, _SAMPLE_ERROR_NS = (0.3 * MS) ** 2, 1 * MS
"""A sample is a whole percent, so it takes some of the blame for a mismatch, up to half a point."""
_LEAST_DOUBT = 0.05
"""The model can be wrong, so even a stay that it calls all work or all pause gives way to the samples."""
_CLEAR_BURSTS = 4
"""A stay with room for this many bursts teaches half as much as a solid one."""


class Estimate(NamedTuple):
    """The work in a step's stays, under one burst model."""

    chances: probabilities.Probabilities
    """This and the next are for each stay."""
    progress: periodic.Progress
    exiting: Floats
    """For each slot: what being cut off has cost."""
    model: BurstModel
    """This and the rest are for each piece."""
    work: Floats
    restarts: Floats
    """The bursts that began in it, beyond the one that its stay began with."""


class _Filling(NamedTuple):
    """For each piece, if its stay is not solid."""

    work: Floats
    variance: Floats
    counted: Floats | float
    """Further bursts begin in it: so many for sure, and at the rate `go` while it is idle."""
    go: Floats


@dataclass(frozen=True)
class EstimateInput:
    """What is known about one step."""

    stays: Stays
    context: Ints
    """For each stay, as an index into the model."""
    costs: Costs
    patterns: StayPatterns
    pieces: Pieces
    available: Floats
    """For each slot: the device's busy time less hand-overs and entries. NaN if unknown."""
    load_before: Floats
    """For each slot: the part of the held time that was busy just before it. NaN if unknown."""

    def estimate(self, model: BurstModel) -> Estimate:
        """Judges each stay, fills in the work to expect, and makes the sum match the device's load."""
        patterns, pieces, stay = self.patterns, self.pieces, self.pieces.stay
        model = model[self.context]
        chances = probabilities.of_stays(self.stays, patterns, model, self.costs)
        progress, model = periodic.progress(self.stays, patterns, chances.unfinished), model[stay]
        exits = (self.costs.exit_ns * chances.unfinished * ~patterns.yielded)[stay] * pieces.closes
        room, exiting = np.maximum(pieces.span - exits, 0), pieces.by_slot(exits)

        filling = self._at_random(model, chances, room)
        if model.period_ns.any():
            filling = self._in_rhythm(model, progress, room, filling)
        loose = 1 - chances.solid[stay]
        doubt = np.maximum(loose, _LEAST_DOUBT * ~patterns.proved[stay])
        idle, variance = loose * (room - filling.work), doubt * filling.variance
        target = self.available - exiting
        idle, variance = idle_tails.tails(self.stays, pieces, room, chances.solid, target) or (idle, variance)
        work = _add_up(pieces, room - idle, room, variance, target)
        restarts = loose * filling.counted + filling.go * (room - work)
        return Estimate(chances, progress, exiting, model, work, restarts)

    def count_bursts(self, estimate: Estimate) -> BurstCounts:
        """What each piece says about its context's model, if the estimate is right."""
        stays, patterns, pieces, model = self.stays, self.patterns, self.pieces, estimate.model
        stay, before = pieces.stay, patterns.previous[pieces.stay]
        solid, unfinished = estimate.chances.solid[stay], estimate.chances.unfinished[stay]
        # Where a stay has room for many bursts, the estimate only echoes the model that it came from.
        ambiguous_ns = np.minimum(patterns.length[stay], SECOND) * (1 - solid)
        weight = _CLEAR_BURSTS / (_CLEAR_BURSTS + ambiguous_ns * (model.stop + model.go))

        starts = (pieces.opens & (before >= 0)) * (1 - estimate.chances.unfinished[before])
        start = stays.start[stay]
        away_ns, cycle_ns = start - stays.end[before], start - estimate.progress.began_ns[before]
        # A loop that was away for most of a cycle cannot have fitted another burst into it.
        cycles = ((starts > 0.5) & (2 * away_ns > cycle_ns)).astype(np.float64)
        ends_early = (patterns.short & patterns.yielded)[stay] & pieces.closes
        return BurstCounts(
            stops=weight * ((1 - unfinished) * pieces.closes + estimate.restarts),
            work_ns=weight * estimate.work,
            starts=starts,
            pause_ns=starts * np.minimum(away_ns, SECOND),
            kernel_ends=ends_early * solid,
            followed=ends_early * unfinished,
            repeated=(ends_early & patterns.repeats[stay]) * solid,
            cycles=cycles,
            cycle_ns=cycles * cycle_ns,
            cycle_squares=cycles * cycle_ns * cycle_ns,
        )

    def _at_random(self, model: BurstModel, chances: probabilities.Probabilities, room: Floats) -> _Filling:
        pieces, length = self.pieces, self.patterns.length[self.pieces.stay]
        ends_at_work = (chances.unfinished * ~self.patterns.short)[pieces.stay]  # a short one ended idle
        work = probabilities.expected_work(model, length, ends_at_work, pieces.begin, room)
        if (unseen := self.stays.context[pieces.stay] < 0).any():  # these need not have begun with work
            work[unseen] = (room * np.fmax(self.load_before, 0.001)[pieces.slot])[unseen]
        # The variance grows with the length of a burst, as far as the stay has room for one.
        idle, burst_ns = room - work, np.minimum(1 / (model.stop + model.go), length / 3)
        variance = burst_ns * (idle * work / (room + 1) + _LEAST_DOUBT * room)
        return _Filling(work, variance, 0.0, model.go)

    def _in_rhythm(
        self, model: BurstModel, progress: periodic.Progress, room: Floats, other: _Filling
    ) -> _Filling:
        """Improves on `other` for the loops that keep time."""
        stay, begin = self.pieces.stay, self.pieces.begin
        done_ns, age_ns = progress.done_ns[stay], (self.stays.start - progress.began_ns)[stay]
        counted = (model.period_ns > 0) & (done_ns < periodic.UNKNOWN_NS)
        period_ns = np.maximum(model.period_ns, 1)
        burst_ns = np.minimum(1 / model.stop, period_ns)
        later = periodic.later_work(period_ns, burst_ns, age_ns + begin, room)
        work = np.minimum(np.maximum(burst_ns - done_ns - begin, 0) + later, room)
        # Where a burst is one kernel of fixed length, little doubt is left.
        known = 0.95 * counted * model.repeat * (1 - model.follow)
        return _Filling(
            work=np.where(counted, work, other.work),
            variance=other.variance * (1 - known),
            counted=counted * later / burst_ns,
            go=other.go * ~counted,
        )


def _add_up(pieces: Pieces, work: Floats, room: Floats, variance: Floats, target: Floats) -> Floats:
    """What the device's load leaves over, or lacks, goes to the pieces in proportion to their variance."""
    for _ in range(3):  # again for what did not fit
        rest = target - pieces.by_slot(work)
        rest[np.isnan(rest)] = 0
        free = variance * np.where((rest > 0)[pieces.slot], work < room, work > 0)
        doubt = pieces.by_slot(free) + 1
        rounding = rest * _SAMPLE_VARIANCE / (doubt + _SAMPLE_VARIANCE)
        rest -= np.minimum(np.maximum(rounding, -_SAMPLE_ERROR_NS), _SAMPLE_ERROR_NS)
        wanted = work + free * (rest / doubt)[pieces.slot]
        work = np.minimum(np.maximum(wanted, 0), room)
        if abs(wanted - work).sum() < 0.1 * MS:
            break
    return work
