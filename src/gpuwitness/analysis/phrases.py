"""How a reason names a process and says what it did."""

from gpuwitness.analysis.roles import Cast
from gpuwitness.analysis.roster import HIDDEN, NOT_PROCESSES, Party
from gpuwitness.analysis.scene import Scene
from gpuwitness.units import US, format_duration, plural


def who(scene: Scene, party: Party) -> str:
    if party in NOT_PROCESSES:
        return "A process of another user" if party == HIDDEN else "A context without a process"
    if process := scene.process(party):
        return f"{process.name or 'A process'} (pid {process.pid})"
    if client := scene.clients.get(party):
        return f"{client.name or 'A process'} (pid {client.pid} in {client.place})"
    return f"{'Pid' if scene.roster.shares_driver_pids else 'Host pid'} {party.driver_pid}"


def did(cast: Cast, party: Party) -> str:
    """Its time at work, which is what it took from the job. It may have held an idle engine for longer."""
    if (span := cast.in_window(party)) is None:
        return "computed while the job was on the GPU, by the driver's lists and samples"
    use = cast.use_in_window(party)
    if use.is_known and use.busy_ns >= US:
        busy = f"about {format_duration(round(use.busy_ns))}"
    else:
        busy = f"up to {format_duration(round(use.high_ns) or span.held_ns)}"
    return f"computed for {busy} in {plural(span.stays, 'stay')} while the job was on the GPU"
