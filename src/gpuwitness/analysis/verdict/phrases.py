"""How a reason names a process and says what it did."""

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_table import HIDDEN, NOT_PROCESSES, Owner
from gpuwitness.analysis.verdict.roles import Cast
from gpuwitness.units import US, format_duration, plural


def who(resolver: Resolver, owner: Owner) -> str:
    if owner in NOT_PROCESSES:
        return "A process of another user" if owner == HIDDEN else "A context without a process"
    if process := resolver.process(owner):
        return f"{process.name or 'A process'} (pid {process.pid})"
    if client := resolver.clients.get(owner):
        return f"{client.name or 'A process'} (pid {client.pid} in {client.place})"
    return f"{'Pid' if resolver.process_table.in_host_pid_namespace else 'Host pid'} {owner.driver_pid}"


def did(cast: Cast, owner: Owner) -> str:
    """Its time at work, which is what it took from the job. It may have held an idle engine for longer."""
    if (span := cast.in_window(owner)) is None:
        return "computed while the job was on the GPU, by the driver's lists and samples"
    use = cast.use_in_window(owner)
    if use.is_known and use.busy_ns >= US:
        busy = f"about {format_duration(round(use.busy_ns))}"
    else:
        busy = f"up to {format_duration(round(use.high_ns) or span.held_ns)}"
    return f"computed for {busy} in {plural(span.stays, 'stay')} while the job was on the GPU"
