"""Splits the device's load between the stays of the trace."""

import numpy as np

from gpuwitness.analysis.measure.load.bounds import bounds
from gpuwitness.analysis.measure.load.burst_model import BurstHistory, BurstModel
from gpuwitness.analysis.measure.load.estimate import Estimate, EstimateInput
from gpuwitness.analysis.measure.load.pieces import Pieces
from gpuwitness.analysis.measure.load.slots import Shares, Slots
from gpuwitness.analysis.measure.load.stay_patterns import measure
from gpuwitness.analysis.measure.load.switch_costs import CostFinder, Costs
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.evidence.machine import Calibration
from gpuwitness.intervals import Floats, Ints

_MARGIN = 24
"""The stays on either side of a step that help to judge those in it."""
_MOST_ROUNDS = 5
_STALE, _SETTLED = 0.12, 0.04
"""If the model moves by more than the first part, rounds go on down to the second."""


class Splitter:
    """Takes one GPU's steps in order, and carries what it learns from each to the next."""

    def __init__(self) -> None:
        self.costs: Costs | None = None
        """The latest, once there is a calibration or a few switches to go by."""
        self._cost_finder, self._history = CostFinder(), BurstHistory()
        self._last_load = np.nan
        """Of the time for which the engine was held, in the last slot that had a sample."""

    def split(
        self,
        stays: Stays,
        contexts: Ints,
        owners: list[Owner],
        slots: Slots,
        calibration: Calibration | None = None,
    ) -> Shares:
        """`stays` reach a little beyond the slots on both sides. `contexts` are theirs, sorted."""
        first, stop = stays.end.searchsorted(slots.edges[0]), stays.start.searchsorted(slots.edges[-1])
        stays = stays[max(first - _MARGIN, 0) : stop + _MARGIN]
        context, columns = contexts.searchsorted(stays.context), dict[Owner, int]()
        owner = np.array([columns.setdefault(each, len(columns)) for each in owners])[context]

        costs = self._cost_finder.find(stays, slots, calibration)
        self.costs = costs if calibration or self._cost_finder.has_seen_switches else None
        patterns, pieces = measure(stays, costs), Pieces.cut(stays, owner, len(columns), slots, costs)
        entering = pieces.by_slot(np.minimum(pieces.gap, 2 * costs.hand_over_ns) + pieces.held - pieces.span)
        device_busy, load = self._device_busy(slots, entering + pieces.by_slot(pieces.span))
        inputs = EstimateInput(stays, context, costs, patterns, pieces, device_busy - entering, load)
        estimate = self._solve(inputs, contexts, int(slots.edges[-1] - slots.edges[0]))

        low, high = bounds(pieces, patterns, slots, costs)
        busy = np.minimum(np.maximum(pieces.by_slot_and_owner(estimate.work), low), high)
        return Shares.of(slots, list(columns), (busy, low, high), entering + estimate.exiting)

    def _device_busy(self, slots: Slots, held: Floats) -> tuple[Floats, Floats]:
        """And the load before each slot, which stands in where a sample is missing, as at the very end."""
        load = np.empty(len(slots))
        for slot in range(len(slots)):
            load[slot] = self._last_load
            if slots.is_sampled[slot] and held[slot]:
                self._last_load = min(slots.busy[slot] / held[slot], 1)
        return np.where(slots.is_sampled, slots.busy, load * held), load

    def _solve(self, inputs: EstimateInput, contexts: Ints, elapsed_ns: int) -> Estimate:
        """Estimates from the model and fits the model to the estimate, until they agree: mostly at once."""
        past = self._history.recall(contexts, elapsed_ns)
        model, context = BurstModel.fit(past), inputs.context[inputs.pieces.stay]
        for tolerance in [_STALE] + [_SETTLED] * (_MOST_ROUNDS - 1):
            estimate = inputs.estimate(model)
            bursts = inputs.count_bursts(estimate)
            counts = past + [np.bincount(context, each, len(contexts)) for each in bursts]
            model, before = BurstModel.fit(counts), model
            guessed = estimate.work * (1 - estimate.chances.solid[inputs.pieces.stay])
            if model.change_from(before)[context] @ guessed <= tolerance * estimate.work.sum():
                break
        self._history.keep(contexts, counts)
        return estimate
