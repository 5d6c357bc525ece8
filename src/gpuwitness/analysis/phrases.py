"""How a reason names a process and says what it did."""

from gpuwitness.analysis.ledger import Span
from gpuwitness.analysis.roster import HIDDEN, NOT_PROCESSES, Party
from gpuwitness.analysis.scene import Scene
from gpuwitness.units import format_duration, plural


def who(scene: Scene, party: Party) -> str:
    if party in NOT_PROCESSES:
        return "A process of another user" if party == HIDDEN else "A context without a process"
    if process := scene.process(party):
        return f"{process.name or 'A process'} (pid {process.pid})"
    if client := scene.clients.get(party):
        return f"{client.name or 'A process'} (pid {client.pid} in {client.place})"
    return f"{'Pid' if scene.roster.shares_driver_pids else 'Host pid'} {party.driver_pid}"


def did(span: Span | None) -> str:
    if span is None:
        return "computed while the job was on the GPU, by the driver's lists and samples"
    held, stays = format_duration(span.held_ns), plural(span.stays, "stay")
    return f"held the GPU for {held} in {stays} while the job was on it"
