"""A timing, or two beside each other, as a few lines that read at a glance."""

from gpuwitness.report.timing import Comparison, Timing
from gpuwitness.units import plural
from gpuwitness.views.terminal import printable, wrap


def render(timing: Timing) -> str:
    lines = [printable(timing.name), f"  Time:   {_time(timing)}"]
    lines[-1] += ", timed from the host" * (timing.timer == "host")
    lines.append(f"  Calls:  {timing.clean_count:,} of {timing.count:,} were clean")
    if timing.sm_clock_mhz:
        memory = f", memory {timing.memory_clock_mhz:,} MHz" if timing.memory_clock_mhz else ""
        lines.append(f"  Clock:  SM {timing.sm_clock_mhz:,} MHz{memory}")
    for reason in timing.reasons:
        lines += wrap(f"{reason.message} {reason.remedy}".strip(), "  * ", 100)
    return "\n".join(lines)


def render_comparison(comparison: Comparison) -> str:
    base, new, ratio = comparison.baseline, comparison.candidate, comparison.ratio
    if ratio is None or comparison.low is None or comparison.high is None:
        summary = "UNKNOWN: the times are not both vouched for"
    else:
        change = f"{ratio - 1:+.2%} ({comparison.low - 1:+.2%} to {comparison.high - 1:+.2%})"
        summary = f"{comparison.verdict.upper()}: {new.name} takes {change} against {base.name}"
    return "\n\n".join([render(base), render(new), printable(summary)])


def _time(timing: Timing) -> str:
    plain = "unknown" if timing.plain_median_ns is None else _duration(timing.plain_median_ns)
    if timing.median_ns is None or timing.low_ns is None or timing.high_ns is None:
        return f"nothing is vouched for. The median of all calls is {plain}"
    figures = "{} ({} to {})".format(*map(_duration, (timing.median_ns, timing.low_ns, timing.high_ns)))
    if timing.corrected:
        count = sum(sample.corrected_ns is not None for sample in timing.samples)
        return f"{figures}, corrected for the switches in {plural(count, 'call')} that took {plain}"
    return figures


def _duration(ns: int) -> str:
    """Four significant digits, since a benchmark looks for differences of a percent."""
    size, unit = next(((size, unit) for size, unit in ((1e9, "s"), (1e6, "ms")) if ns >= size), (1e3, "µs"))
    return f"{ns / size:#.4g}".rstrip(".") + f" {unit}"
