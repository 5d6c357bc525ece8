"""Comparing two ways to run a job, which take turns."""

import statistics

PAIRS, T_975 = 12, 2.201
"""Student's t for 11 degrees of freedom."""


def mean_and_margin(differences):
    """Of one difference for each pair. The margin is that of a 95% interval."""
    return statistics.mean(differences), T_975 * statistics.stdev(differences) / PAIRS**0.5


def interval(relative_changes):
    mean, margin = mean_and_margin(relative_changes)
    return f"{mean:+.2%} (95% interval {mean - margin:+.2%} to {mean + margin:+.2%}, {PAIRS} pairs)"
