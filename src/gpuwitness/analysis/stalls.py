"""A dead trace looks like a quiet one. These checks hold it against everything else that we know."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator

from gpuwitness.analysis.census import LISTED_LATE_NS, Tenure
from gpuwitness.analysis.matching import WITHIN_NS
from gpuwitness.analysis.roster import NOT_PROCESSES, Party
from gpuwitness.analysis.scene import Scene
from gpuwitness.evidence.coverage import Gap
from gpuwitness.evidence.engine import Tag
from gpuwitness.units import FOREVER, MS

_CREATION_NS, _CREATION_NS_EACH = 1000 * MS, 100 * MS
"""How long after its listing a process may first be on the engine. Four at once have taken 0.25 s."""
_LISTED_AFTER_NS = 300 * MS
"""How long a process may stay listed after its last context has left the engine for good."""
_TEARDOWN_NS, _TEARDOWN_NS_PER_GIB = 1000 * MS, 50 * MS
"""The same for one that then really goes. Freeing a PyTorch job's memory has taken 0.4 s."""


def stalls(scene: Scene) -> list[Gap]:
    if not (trace := scene.coverage("trace")):
        return []
    signs = [*_load_off_the_engine(scene), *_unseen_newcomers(scene), *_late_beginning(scene)]
    signs += scene.device.vacancy.stalls(scene.device.engine.last, trace.silent_loss)
    if scene.analysis.finished:
        signs += _loose_end(scene, trace.evicts_idle)
    gaps = [Gap(scene.uuid, "trace_stalled", *sign) for sign in signs]
    return [*gaps, *scene.device.liveness.holes(scene.device.holders)]


def _load_off_the_engine(scene: Scene) -> Iterator[tuple[int, int, str]]:
    if scene.has_mps:
        return  # the samples name the MPS server, and the trace names its first client
    for (loaded, on_engine), period in scene.device.liveness.disagreements.items():
        if not any(scene.could_be(traced, loaded) for traced in on_engine):
            yield (
                period.start_ns,
                period.end_ns,
                f"the driver sampled load for {_pid(loaded)}, which it does not show",
            )


def _unseen_newcomers(scene: Scene) -> Iterator[tuple[int, int, str]]:
    """Creating a CUDA context always shows. In a namespace, a process is matched only to a pid that did."""
    ledger, continuity = scene.device.traced, scene.analysis.continuity
    changes_ns = scene.device.holders.changes_ns
    arrivals = Counter(tenure.first_ns for tenure in scene.tenures.values())
    for party, tenure in scene.tenures.items():
        if tenure.from_the_start or tenure.kinds != {"compute"} or party in scene.matches.groups:
            continue
        start_ns = min(tenure.first_ns - WITHIN_NS, tenure.absent_ns - LISTED_LATE_NS)
        due_ns = tenure.first_ns + WITHIN_NS if tenure.gone_ns is None else tenure.gone_ns
        # One that is still being created as the trace ends has had no chance to show.
        until_ns = due_ns if tenure.gone_ns is None else min(due_ns, continuity.end_ns - 100 * MS)
        if not continuity.covers(scene.uuid, "trace", tenure.first_ns, until_ns):
            continue
        if due_ns > scene.device.settled_ns and not scene.analysis.finished:
            continue
        # The driver creates contexts one at a time, so those that come together wait for each other.
        queue = bisect(changes_ns, tenure.first_ns + _CREATION_NS) - bisect(changes_ns, start_ns)
        queue += arrivals[tenure.first_ns]
        end_ns = tenure.first_ns + _CREATION_NS + _CREATION_NS_EACH * queue
        if not any(ledger.has_any_within(traced, start_ns, end_ns) for traced in scene.stand_ins(party)):
            yield tenure.first_ns, due_ns, f"{_pid(party)} created a context, which it does not show"


def _late_beginning(scene: Scene) -> Iterator[tuple[int, int, str]]:
    """Whom the first record names as resident must have had a context when the trace began."""
    party = scene.device.owners.seated
    tenure, span = party and scene.tenures.get(party), party and scene.device.traced.whole(party)
    if party and tenure and span and not tenure.from_the_start and tenure.first_ns > span.start_ns:
        yield span.start_ns, tenure.first_ns, f"it begins with {_pid(party)} on the engine before that came"


def _loose_end(scene: Scene, evicts_idle: bool) -> Iterator[tuple[int, int, str]]:
    """The last record must fit its owner: a start if it is still there, and an end if it is gone."""
    last = scene.device.engine.last
    if last is None or (party := scene.device.owners.of(last.context, last.t_ns)) in NOT_PROCESSES:
        return
    group = scene.matches.groups.get(party)
    candidates = group.listed if group else {party}
    tenures = [scene.tenures[candidate] for candidate in candidates if candidate in scene.tenures]
    if last.tag == Tag.START:
        exited = party.process in scene.roster.exits_ns
        if all(tenure.gone_ns is not None for tenure in tenures) if tenures else exited:
            yield last.t_ns, FOREVER, f"it still has {_pid(party)} on the engine after that was gone"
    elif tenures and not evicts_idle and all(t.last_ns > last.t_ns + _grace_ns(t) for t in tenures):
        yield (
            last.t_ns,
            FOREVER,
            f"it ends with {_pid(party)} leaving the engine, although that kept its context",
        )


def _grace_ns(tenure: Tenure) -> int:
    if tenure.gone_ns is None:
        return _LISTED_AFTER_NS
    return _TEARDOWN_NS + _TEARDOWN_NS_PER_GIB * ((tenure.peak_memory_bytes or 0) >> 30)


def _pid(party: Party) -> str:
    return f"pid {party.process[0] if party.process else party.driver_pid}"
