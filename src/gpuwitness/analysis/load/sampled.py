"""Splits the device's load where there is no context-switch trace."""

from collections.abc import Mapping

import numpy as np

from gpuwitness.analysis.load.shares import Shares, Slots
from gpuwitness.analysis.roster import UNSEEN, Party


def from_samples(slots: Slots, weights: Mapping[Party, float]) -> Shares:
    """Per-process samples name whoever was resident, not who worked, so they give a guess and no bound."""
    parties = [*weights, UNSEEN]
    total = sum(weights.values())
    fractions = [weight / total for weight in weights.values()] + [0.0] if total else [1.0]
    busy = np.outer(np.nan_to_num(slots.busy), fractions)
    high = np.zeros_like(busy)
    high[:, -1] = slots.most_busy
    return Shares.of(slots, parties, (busy, np.zeros_like(busy), high))
