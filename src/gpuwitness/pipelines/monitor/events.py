"""The switches of one settled step, one by one."""

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import RESIDENT, UNSEEN
from gpuwitness.analysis.measure.totals import Step
from gpuwitness.report.snapshot import Event


def events_of(step: Step, analysis: Analysis) -> list[Event]:
    """In order of time."""
    unix_ns, first_ns, last_ns = analysis.wall_clock.unix_ns, step.start_ns, step.end_ns
    if not step.traced:
        return [Event("gap", step.gpu, unix_ns(first_ns))]
    ids = Resolver(analysis, analysis.devices[step.gpu])
    who = {owner: ids.identify(owner)[:3] for owner in step.stays}
    stays = [
        (start_ns, end_ns, owner)
        for owner, (starts, ends) in step.stays.items()
        for start_ns, end_ns in zip(starts.tolist(), ends.tolist(), strict=True)
        if end_ns >= first_ns and start_ns < last_ns
    ]
    events = []
    for start_ns, end_ns, owner in sorted(stays, key=lambda stay: stay[:2]):
        if owner == UNSEEN:
            events.append(Event("gap", step.gpu, unix_ns(max(start_ns, first_ns))))
        elif owner != RESIDENT:
            if start_ns >= first_ns and start_ns != step.attached_ns:
                events.append(Event("start", step.gpu, unix_ns(start_ns), *who[owner]))
            if end_ns < last_ns:
                events.append(Event("end", step.gpu, unix_ns(end_ns), *who[owner]))
    return sorted(events, key=lambda event: event.t_ns)  # packets may overlap
