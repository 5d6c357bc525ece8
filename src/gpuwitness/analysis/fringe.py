"""Who computed outside the window, at a time when it may have been open after all.

The window is what is proven. It may be longer if the census was late as the job left, or if a process came
whose owner we could not see.
"""

from collections.abc import Collection

from gpuwitness.analysis.census import Tenure
from gpuwitness.analysis.roles import Cast, Window
from gpuwitness.analysis.roster import HIDDEN, NOT_PROCESSES, RESIDENT, UNSEEN, Party
from gpuwitness.analysis.scene import Scene


def near_window(scene: Scene, cast: Cast) -> list[Party]:
    others = [party for party, role in cast.roles.items() if role in ("other", "unknown", "system")]
    others = [party for party in others if party not in (RESIDENT, UNSEEN) and party not in scene.clients]
    missed = [party for party in others if _may_be_missed_job(scene, cast, party)]
    periods: dict[Party, Window | None] = dict.fromkeys(others, _longest(scene, cast, missed))
    if len(missed) == 1 and missed != [HIDDEN]:  # one process is no neighbour of its own
        periods[missed[0]] = _longest(scene, cast, [])
    return [p for p, period in periods.items() if _stays(scene, p, period) > _stays(scene, p, cast.window)]


def _may_be_missed_job(scene: Scene, cast: Cast, party: Party) -> bool:
    if party == HIDDEN:
        return bool(_nameless_newcomers(scene) or scene.hidden_pauses(cast.lifetime))
    if party in NOT_PROCESSES or scene.belongs(party) is not None or not _stays(scene, party, cast.lifetime):
        return False
    # In a namespace, a process of the job that works on one GPU has the others open too.
    return bool(scene.roster.shares_driver_pids or cast.window or scene.escaped_census(party))


def _nameless_newcomers(scene: Scene) -> list[Tenure]:
    """Under `hidepid`, /proc does not show a part of the job that runs as another user."""
    tenures = scene.tenures.items() if scene.roster.shares_driver_pids else ()
    return [tenure for party, tenure in tenures if not (party.process or tenure.from_the_start)]


def _longest(scene: Scene, cast: Cast, missed: Collection[Party]) -> Window | None:
    """The window at its longest, if the `missed` are the job's."""
    times = list(cast.window or ())
    if times:
        times += (t.gone_ns for party in scene.job_parties if (t := scene.tenure(party)) and t.gone_ns)
    for span in filter(None, map(scene.device.traced.whole, missed)):
        times += span.start_ns, span.end_ns
    if HIDDEN in missed:
        times += (tenure.gone_ns or cast.lifetime.end_ns for tenure in _nameless_newcomers(scene))
    if not times:
        return None
    end_ns = max(times)
    end_ns = max([end_ns, *(pause.end_ns for pause in scene.census_pauses if pause.start_ns <= end_ns)])
    return Window(max(min(times), cast.lifetime.start_ns), min(end_ns, cast.lifetime.end_ns))


def _stays(scene: Scene, party: Party, period: Window | None) -> int:
    span = period and scene.device.traced.within(party, *period)
    return span.stays if span else 0
