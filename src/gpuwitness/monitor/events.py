"""The switches of one settled step, one by one."""

from operator import attrgetter

from gpuwitness.analysis.roster import RESIDENT, UNSEEN
from gpuwitness.analysis.rows import Rows
from gpuwitness.analysis.scene import Scene
from gpuwitness.analysis.session import Analysis
from gpuwitness.analysis.totals import GpuTotals, Step
from gpuwitness.analysis.verdict import Judge
from gpuwitness.evidence.job import Rules
from gpuwitness.snapshot import Event


def events_of(step: Step, analysis: Analysis) -> list[Event]:
    """In order of time."""
    unix_ns, first_ns, last_ns = analysis.calendar.unix_ns, step.start_ns, step.end_ns
    if not step.traced:
        return [Event("gap", step.gpu, unix_ns(first_ns))]
    rows = Rows(Judge(Scene(analysis, analysis.devices[step.gpu]), Rules()), GpuTotals())
    who = {party: attrgetter("pid", "driver_pid", "name")(rows.row([party])) for party in step.stays}
    stays = [
        (start_ns, end_ns, party)
        for party, (starts, ends) in step.stays.items()
        for start_ns, end_ns in zip(starts.tolist(), ends.tolist(), strict=True)
        if end_ns >= first_ns and start_ns < last_ns
    ]
    events = []
    for start_ns, end_ns, party in sorted(stays, key=lambda stay: stay[:2]):
        if party == UNSEEN:
            events.append(Event("gap", step.gpu, unix_ns(max(start_ns, first_ns))))
        elif party != RESIDENT:
            if start_ns >= first_ns and start_ns != step.attached_ns:
                events.append(Event("start", step.gpu, unix_ns(start_ns), *who[party]))
            if end_ns < last_ns:
                events.append(Event("end", step.gpu, unix_ns(end_ns), *who[party]))
    return sorted(events, key=lambda event: event.t_ns)  # packets may overlap
