"""A dead trace looks like a quiet one. These checks hold it against everything else that we know."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator

from gpuwitness.analysis.census import LISTED_LATE_NS, Tenure
from gpuwitness.analysis.engine import Mark
from gpuwitness.analysis.matching import WITHIN_NS
from gpuwitness.analysis.roster import NOT_PROCESSES, Party
from gpuwitness.analysis.scene import Scene
from gpuwitness.analysis.series import Period
from gpuwitness.analysis.stays import RESIDENT_CONTEXT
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
    continuity = scene.analysis.continuity
    changes_ns = scene.device.holders.changes_ns
    arrivals = Counter(tenure.first_ns for tenure in scene.tenures.values())
    for party, tenure in scene.tenures.items():
        if tenure.from_the_start or tenure.kinds != {"compute"} or party in scene.matches.groups:
            continue
        if (
            tenure.ended_early
            and tenure.gone_ns
            and not any(p.touches(Period(tenure.first_ns, tenure.gone_ns)) for p in scene.census_pauses)
        ):
            continue
        start_ns = min(tenure.first_ns - WITHIN_NS, tenure.absent_ns - LISTED_LATE_NS)
        due_ns = tenure.first_ns + WITHIN_NS if tenure.gone_ns is None else tenure.gone_ns
        # One that is still being created as the trace ends has had no chance to show.
        until_ns = due_ns if tenure.gone_ns is None else min(due_ns, continuity.end_ns - 100 * MS)
        if not continuity.covers(scene.uuid, "trace", tenure.first_ns, until_ns):
            continue
        # The driver creates contexts one at a time, so those that come together wait for each other.
        queue = bisect(changes_ns, tenure.first_ns + _CREATION_NS) - bisect(changes_ns, start_ns)
        queue += arrivals[tenure.first_ns]
        end_ns = tenure.first_ns + _CREATION_NS + _CREATION_NS_EACH * queue
        known_ns = max(due_ns, end_ns)
        if known_ns > scene.device.settled_ns and not scene.analysis.finished:
            continue
        if not _came_on(scene, party, start_ns, end_ns):
            # A monitor has reported the intervals before `known_ns`, so the gap must reach into the next.
            gap_end_ns = due_ns if scene.analysis.job else known_ns
            yield tenure.first_ns, gap_end_ns, f"{_pid(party)} created a context, which it does not show"


def _came_on(scene: Scene, listed: Party, start_ns: int, end_ns: int) -> bool:
    """Whether a stay that could be its own began then. On a quiet GPU that stay can still be under way."""
    device = scene.device
    if any(device.traced.has_any_within(traced, start_ns, end_ns) for traced in scene.stand_ins(listed)):
        return True
    first = device.unbooked[:1]
    return any(
        start_ns <= t_ns <= end_ns and scene.could_be(device.owners.of(context, t_ns), listed)
        for t_ns, context in zip(first.start.tolist(), first.context.tolist(), strict=True)
    )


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
    finished = scene.analysis.finished
    if last.tag == Tag.START:
        exited = party.process in scene.roster.exits_ns
        is_gone = all(tenure.gone_ns is not None for tenure in tenures) if tenures else exited
        if is_gone and (finished or _end_is_overdue(scene, last, tenures)):
            yield last.t_ns, FOREVER, f"it still has {_pid(party)} on the engine after that was gone"
    elif finished and not evicts_idle and tenures and all(_outlasts(each, last) for each in tenures):
        detail = f"it ends with {_pid(party)} leaving the engine, although that kept its context"
        yield last.t_ns, FOREVER, detail


def _end_is_overdue(scene: Scene, start: Mark, tenures: list[Tenure]) -> bool:
    """While the trace is still being read. The first resident has no end, and MPS outlives its client."""
    gone_ns = max((tenure.gone_ns or 0 for tenure in tenures), default=0)
    has_an_end = start.context != RESIDENT_CONTEXT and not scene.has_mps
    return has_an_end and start.t_ns < gone_ns <= scene.device.settled_ns


def _outlasts(tenure: Tenure, end: Mark) -> bool:
    """Whether it stayed listed for longer than one that is going does."""
    teardown_ns = _TEARDOWN_NS + _TEARDOWN_NS_PER_GIB * ((tenure.peak_memory_bytes or 0) >> 30)
    return tenure.last_ns > end.t_ns + (_LISTED_AFTER_NS if tenure.gone_ns is None else teardown_ns)


def _pid(party: Party) -> str:
    return f"pid {party.process[0] if party.process else party.driver_pid}"
