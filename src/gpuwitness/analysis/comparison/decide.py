"""The verdict of each row, and of the whole."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpuwitness.analysis.comparison.measurements import Key, Measurement, Measurements
from gpuwitness.analysis.medians import Estimate, ratio
from gpuwitness.report import Reason
from gpuwitness.report.comparison import FileComparison, Outcome, Row, reason

_WORST_FIRST: tuple[Outcome, ...] = ("slower", "unknown", "faster", "same")


class Criteria(NamedTuple):
    """What the user allows, and what they know that the files do not show."""

    max_slowdown_percent: float
    assume: Collection[str] = ()

    @property
    def limit(self) -> float:
        return 1 + self.max_slowdown_percent / 100


def decide(base: Measurements, new: Measurements, criteria: Criteria, are_kernels: bool) -> FileComparison:
    keys = sorted(
        base | new, key=lambda key: -max(each[key].duration_ns for each in (base, new) if key in each)
    )
    rows = {key: _row(key, base.get(key), new.get(key), criteria) for key in keys}
    unknown = [key for key, row in rows.items() if row.verdict == "unknown"]
    rises = {key: _rise_of_mean(rows[key], base.get(key), new.get(key)) for key in unknown}
    comparison = FileComparison(
        verdict="unknown", max_slowdown_percent=criteria.max_slowdown_percent, rows=[]
    )
    if len(unknown) < len(rows):
        if not are_kernels:
            for key in new.keys() - base.keys():  # an added benchmark has nothing to be slower than
                rows[key].counts = False
        elif _most_added_percent(rises, base, new) <= criteria.max_slowdown_percent:
            for key, rise in rises.items():
                rows[key].counts = max(rows[key].low or 0, rise.low if rise else 0) > criteria.limit
    comparison.rows = sorted(rows.values(), key=lambda row: (not row.counts, _WORST_FIRST.index(row.verdict)))
    comparison.verdict = comparison.rows[0].verdict
    same = [each[key] for key, row in rows.items() if row.verdict == "same" for each in (base, new)]
    if "same-clocks" not in criteria.assume and any(each.sm_clock_mhz is None for each in same):
        comparison.notes.append("Not all clocks were recorded. A higher one in NEW could hide a slowdown.")
    return comparison


def _most_added_percent(rises: Mapping[Key, Estimate | None], base: Measurements, new: Measurements) -> float:
    """To the time of all kernels. A noisy one counts by the rise of its mean, and any other in full."""
    of_base, of_new = _percents(base), _percents(new)
    added, errors = 0.0, []
    for key, rise in rises.items():
        if rise:
            percent_at_same_clocks = of_base[key] / min(_clock_factors(base[key], new[key]))
            added += max(percent_at_same_clocks * rise.value - of_base[key], 0)
            errors.append(percent_at_same_clocks * (rise.high - rise.value))
    others = [key for key, rise in rises.items() if not rise]
    in_full = max(sum(percents.get(key, 0) for key in others) for percents in (of_base, of_new))
    return added + math.hypot(*errors) + in_full


def _rise_of_mean(row: Row, base: Measurement | None, new: Measurement | None) -> Estimate | None:
    """Only where noise is all that keeps the row from a verdict."""
    is_noisy = row.reason and row.reason.code == "too_noisy"
    return ratio(new.mean, base.mean) if is_noisy and base and new and base.mean and new.mean else None


def _percents(measurements: Measurements) -> dict[Key, float]:
    """Each kernel's part of the duration of all."""
    total_ns = max(sum(each.duration_ns for each in measurements.values()), 1)
    return {key: 100 * each.duration_ns / total_ns for key, each in measurements.items()}


def _row(key: Key, base: Measurement | None, new: Measurement | None, criteria: Criteria) -> Row:
    row = Row(name=key.name, grid=key.grid, block=key.block)
    row.base_ns, row.new_ns = (each.median_ns if each else None for each in (base, new))
    if base is None or new is None:
        row.reason = reason("only_in_base" if base else "only_in_new")
    elif base.estimate is None or new.estimate is None:
        row.reason = new.doubt if base.estimate else base.doubt
    else:
        row.ratio, row.low, row.high = measured = ratio(new.estimate, base.estimate)
        if isinstance(outcome := _judge(measured, base, new, criteria), Reason):
            row.reason = outcome
        else:
            row.verdict = outcome
    return row


def _judge(measured: Estimate, base: Measurement, new: Measurement, criteria: Criteria) -> Outcome | Reason:
    """Others can only add time. So a doubt of NEW leaves a pass standing, and one of BASE a slowdown."""
    if base.gpus and new.gpus and base.gpus != new.gpus:
        return reason("different_gpus", base=", ".join(sorted(base.gpus)), new=", ".join(sorted(new.gpus)))
    if base.timer != new.timer:
        return reason("different_timers", base=base.timer, new=new.timer)
    limit = criteria.limit
    is_slower, is_faster = measured.low > limit, measured.high < 1 / limit
    for each, could_mislead in ((base, not is_slower), (new, measured.high > limit)):
        if each.doubt and (could_mislead or each.may_be_low):
            return each.doubt
    if measured.low <= limit < measured.high:
        return reason("too_noisy")
    outcome: Outcome = "slower" if is_slower else "faster" if is_faster else "same"
    if "same-clocks" in criteria.assume:
        return outcome
    if lacking := [side for side, each in (("BASE", base), ("NEW", new)) if each.sm_clock_mhz is None]:
        return outcome if outcome == "same" else reason("clocks_unknown", side=" and ".join(lacking))
    return _doubt_of_clocks(measured, base, new, outcome, limit) or outcome


def _doubt_of_clocks(
    measured: Estimate, base: Measurement, new: Measurement, outcome: Outcome, limit: float
) -> Reason | None:
    changed, factors = _changed_clocks(base, new), _clock_factors(base, new)
    least, most = measured.low / max(factors), measured.high / min(factors)
    if least > limit if outcome == "slower" else most < 1 / limit if outcome == "faster" else most <= limit:
        return None
    clocks = ", ".join(f"{name} {then:,.0f} to {now:,.0f} MHz" for name, (then, now) in changed.items())
    do = "hide a slowdown" if outcome == "same" else "explain the difference"
    return reason("clocks_differ", do=do, clocks=clocks)


def _changed_clocks(base: Measurement, new: Measurement) -> dict[str, tuple[float, float]]:
    pairs = {
        "SM": (base.sm_clock_mhz, new.sm_clock_mhz),
        "memory": (base.memory_clock_mhz, new.memory_clock_mhz),
    }
    return {name: (then, now) for name, (then, now) in pairs.items() if then and now and then != now}


def _clock_factors(base: Measurement, new: Measurement) -> list[float]:
    """A kernel's time follows the SM clock, the memory clock, neither, or something in between."""
    return [1, *(then / now for then, now in _changed_clocks(base, new).values())]
