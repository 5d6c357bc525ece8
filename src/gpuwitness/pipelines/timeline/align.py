"""Where each file goes on the one clock, and how far off that may be."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuwitness.analysis.measure.packet_device import PacketDevice
from gpuwitness.pipelines.timeline import align_by_kernels, align_by_switches
from gpuwitness.pipelines.timeline.file import Recording
from gpuwitness.pipelines.timeline.from_blocks import Blocks
from gpuwitness.units import format_duration

_PROFILERS = {"nsys": "Nsight Systems", "kineto": "the PyTorch profiler"}


class Placement(NamedTuple):
    """What to add to a file's times."""

    shift_ns: int
    """From the file's own clock to Unix time."""
    uncertainty_ns: int | None
    how: str
    """The rest of a sentence that begins with the file's name."""


def of_recording(recording: Recording, everything: Sequence[Recording]) -> Placement:
    if recording.origin:
        captures = [each for each in everything if each.is_dated and not each.origin]
        if found := [*_by_switches(recording, captures)]:
            return min(found, key=lambda placement: placement.uncertainty_ns or 0)
        if found := [*_by_kernels(recording, captures)]:  # all but one may be another machine's
            return max(found, key=lambda placement: placement.uncertainty_ns or 0)
    if recording.is_dated:
        return _by_date(recording)
    starts_ns = (_by_date(each).shift_ns + each.span_ns[0] for each in everything if each.is_dated)
    how = "has no date, so it is put at the start and lines up with nothing"
    return Placement(min(starts_ns, default=0) - recording.span_ns[0], None, how)


def of_blocks(blocks: Blocks, everything: Sequence[Recording]) -> Placement:
    if blocks.capture:
        placement = of_recording(blocks.capture, everything)
        return placement._replace(how=f"is placed by {blocks.capture.file}, and {placement.how}")
    remedy = "name the GPU in new_log()" if blocks.is_ambiguous else "add a capture of the same run"
    return Placement(0, None, f"is on the GPU's own clock, which may be far off; to place it, {remedy}")


def _by_date(recording: Recording) -> Placement:
    shift_ns, error_ns = recording.analysis.wall_clock.unix_ns(0), recording.clocks.uncertainty_ns
    if origin := recording.origin:
        profiler = _PROFILERS[origin.format]
        return Placement(shift_ns, None, f"is dated by {profiler}, which does not say how well")
    if any(isinstance(device, PacketDevice) for device in recording.analysis.devices.values()):
        return Placement(
            shift_ns, None, "has times from the driver's host, and does not say how well they fit"
        )
    return Placement(shift_ns, error_ns, f"is dated to within {format_duration(error_ns or 0)}")


def _by_switches(profile: Recording, captures: Sequence[Recording]) -> Iterator[Placement]:
    for capture in captures:
        shift_ns, own_error_ns, _ = _by_date(capture)
        if own_error_ns is not None and (match := align_by_switches.match(profile, capture)):
            shift_ns, error_ns = shift_ns + match.shift_ns, own_error_ns + match.error_ns
            how = f"is placed to within {format_duration(error_ns)} by switches that {capture.file} has too"
            if profile.is_dated and (moved_ns := shift_ns - _by_date(profile).shift_ns):
                side = "later" if moved_ns > 0 else "earlier"
                how += f", {format_duration(abs(moved_ns))} {side} than its own date says"
            yield Placement(shift_ns, error_ns, how)


def _by_kernels(profile: Recording, captures: Sequence[Recording]) -> Iterator[Placement]:
    for capture in captures if profile.is_dated else ():
        slack_ns = _by_date(capture).uncertainty_ns
        if (
            slack_ns is not None
            and (error_ns := align_by_kernels.error_ns(profile, capture, slack_ns)) is not None
        ):
            how = (
                f"is dated to within {format_duration(error_ns)}: "
                f"any further off, its kernels would not fit the stays in {capture.file}"
            )
            yield Placement(_by_date(profile).shift_ns, error_ns, how)
