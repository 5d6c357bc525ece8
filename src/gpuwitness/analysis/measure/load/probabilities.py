"""The chances of what happened inside a stay, given its context's model.

A stay begins with work, but an idle context stays until another wants the engine. Bursts and pauses are
taken to end at random.
"""

from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.measure.load.burst_model import BurstModel
from gpuwitness.analysis.measure.load.stay_patterns import StayPatterns
from gpuwitness.analysis.measure.load.switch_costs import NEAR_NS, SAME_NS, Costs
from gpuwitness.analysis.measure.stays import Stays
from gpuwitness.intervals import Floats

_TELLING_REPEATS = 0.35
"""Coincidence gives far fewer. A context with more has kernels of fixed length, and seldom any other."""
_TINY = 1e-30


class Probabilities(NamedTuple):
    """Chances, for each stay."""

    solid: Floats
    """It was busy throughout, and ended with its kernel or its time slice."""
    unfinished: Floats
    """It ended in the middle of a burst: cut off, or between two kernels of a train."""


def of_stays(stays: Stays, patterns: StayPatterns, model: BurstModel, costs: Costs) -> Probabilities:
    """Bayes' rule weighs two signs against coincidence.

    A short stay is solid if someone was waiting, and otherwise may have idled until someone came. A context
    that is back at once was unfinished, unless its next burst just happened to begin. The two depend on each
    other, since an unfinished context is one that waits.
    """
    rate = model.stop + model.go
    idle_at_end = model.stop / rate * -np.expm1(-rate * patterns.length)
    # A newcomer gets the engine at once from an idle context, and all but at once from a train of kernels.
    in_train = (1 - idle_at_end) * model.follow
    gives_way = idle_at_end + in_train
    on_arrival = gives_way / _ending_by_itself(patterns, model)
    next_go = np.concatenate([model.go[1:], model.go[-1:]])
    nobody_came = np.exp(next_go * -(patterns.length + costs.entry_ns + costs.hand_over_ns))

    left, last = patterns.left, patterns.back - 1
    go = model.go[left]
    still_pausing = np.exp(go * (stays.end[left] - stays.end[last]))
    back_by_chance = 1 - still_pausing * (1 - go * on_arrival[last])
    goes_on = np.where(patterns.yielded, model.follow, 1.0)[left]
    at_work_if_long = ~patterns.short * (1 - idle_at_end)
    by_successor, idle_if_so = next_go * on_arrival, idle_at_end / gives_way

    def solid_given(nobody_waited: Floats) -> Floats:
        return patterns.short * (1 - (1 - _bayes(1 - nobody_waited, by_successor)) * idle_if_so)

    def unfinished_given(solid: Floats) -> Floats:
        unfinished = np.zeros(len(stays))
        unfinished[left] = _bayes((solid + at_work_if_long)[left] * goes_on, back_by_chance)
        return np.maximum(unfinished, patterns.preempted)

    unfinished = unfinished_given(solid_given(nobody_came))
    solid = solid_given(nobody_came * _nobody_unfinished(unfinished, patterns))
    unfinished = unfinished_given(solid)
    return Probabilities(np.maximum(solid, unfinished * patterns.short), unfinished)


def expected_work(
    model: BurstModel, length: Floats, unfinished: Floats, begin: Floats, span: Floats
) -> Floats:
    """In part of a stay that starts at work, and ends at work with the chance `unfinished`.

    With k for the sum of the rates and d for the duty, the chance of work at time t is
    (d + (1-d) e^-kt) (a + b e^-k(length-t)), where a and b condition on the end. This is its integral.
    """
    k = model.stop + model.go
    d, rest = model.go / k, model.stop / k
    echo = rest * np.exp(-k * length)
    on, off = unfinished / (d + echo), (1 - unfinished) * rest / (rest - echo + _TINY)
    a, b = on * d + off, on * rest - off
    head, tail = np.exp(-k * begin), np.exp(k * np.minimum(begin + span - length, 0))
    work: Floats = (a * d + b * echo) * span - (a * rest * head + b * d * tail) * np.expm1(-k * span) / k
    return np.minimum(np.maximum(work, 0), span)


def _ending_by_itself(patterns: StayPatterns, model: BurstModel) -> Floats:
    """The chance, per nanosecond, that a stay under pressure lasts just as long as this one did."""
    kernel_end = model.stop / (1 - model.follow)
    any_length = kernel_end / (1 + np.square(np.square(model.repeat / _TELLING_REPEATS)))
    just_then = np.where(patterns.full, 0.5 / NEAR_NS, any_length)
    as_before = model.repeat * patterns.repeats / (2 * SAME_NS)
    chance: Floats = np.exp(-kernel_end * patterns.length) * just_then + as_before + _TINY
    return chance


def _nobody_unfinished(unfinished: Floats, patterns: StayPatterns) -> Floats:
    """For each stay, the product of (1 - unfinished) over the contexts that are away during it."""
    logs, changes = np.log(1 + 1e-9 - unfinished[patterns.left]), np.zeros(len(unfinished))
    changes[patterns.left + 1] = logs
    changes[patterns.back] -= logs
    product: Floats = np.exp(np.minimum(changes.cumsum(), 0))
    return product


def _bayes(prior: Floats, likelihood_otherwise: Floats) -> Floats:
    """The chance of a cause, having seen what it would surely have brought about."""
    return prior / (prior + (1 - prior) * likelihood_otherwise + _TINY)
