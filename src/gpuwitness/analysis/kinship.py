"""Joins a foreign driver's clients to our own processes, by name, count and time.

A client and a sighting fit if they share a name, and the client began during the sighting and ended with it.
Whoever fits none of the job's sightings is a stranger. Whoever fits one is the job's only if no other
reading is left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuwitness.analysis.roster import Party
from gpuwitness.analysis.session import Analysis
from gpuwitness.evidence.clients import Client, Sighting
from gpuwitness.evidence.processes import Process
from gpuwitness.units import FOREVER, MS

_SLACK_NS = 100 * MS
"""For the error between the two clocks, and for the driver's clearing up after a process."""
_EXIT_NS = 500 * MS
"""A process whose files we cannot see may go on for this long after it has closed the GPU."""


@dataclass
class _Group:
    clients: list[Client]
    sightings: list[Sighting]


class Kinship:
    def __init__(self, analysis: Analysis, is_job: Callable[[Process], bool]) -> None:
        self._twins: dict[Party, Party] = {}
        self._proven: set[Party] = set()
        self.suspects: dict[Party, set[Party]] = {}
        """The clients that may or may not be the job's, and which of its processes they could be."""
        clients = analysis.clients
        sightings = list(clients.sightings.values())
        self._job = {sighting for sighting in sightings if _is_jobs(sighting, analysis, is_job)}
        ours = [client for client in clients.by_party.values() if client.may_be_ours]
        reopened = _reopened(ours, self._job)
        ours = [client for client in ours if client not in reopened]
        unmatched, spare = {client.number: client for client in ours}, set(self._job)
        groups = list(_groups(ours, sightings))
        claims = [c for group in groups if self._job.intersection(group.sightings) for c in group.clients]
        crowded = _side_by_side([client for client in claims if _has_worked(client, analysis)])
        for group in groups:
            self._judge(group, is_lone=len(group.clients) == 1 and group.clients[0] not in crowded)
            spare.difference_update(group.sightings)
            for client in group.clients:
                del unmatched[client.number]
        for client in unmatched.values():
            self._suspect(client, {sighting for sighting in spare if _could_hide(client, sighting)})
        for earlier, later in reopened.items():
            self._judge_alike(Party(earlier.number), Party(later.number))
        machines = [client for client in clients.by_party.values() if client.encloses_us]
        if job := analysis.job:
            self._judge_machines(machines, [s for s in sightings if (s.gone_ns or FOREVER) >= job.t_ns])

    def alias(self, party: Party) -> Party:
        """The process in our `/proc` that a client is proven to be, else the party itself."""
        return self._twins.get(party, party)

    def belongs(self, party: Party) -> bool | None:
        return None if party in self.suspects else party in self._proven

    def _judge(self, group: _Group, is_lone: bool) -> None:
        """Beside a namesake, a client could be a stranger that happens to end with an idle worker."""
        parties, jobs = [Party(c.number) for c in group.clients], self._job.intersection(group.sightings)
        if len(parties) == len(group.sightings) == 1 and (process := group.sightings[0].process):
            self._twins[parties[0]] = Party(None, process)
        if len(jobs) == len(group.sightings) and (is_lone or _pair_off(group)):
            self._proven.update(parties)
        else:
            for client in group.clients:
                self._suspect(client, {sighting for sighting in jobs if _fits(client, sighting)})

    def _judge_alike(self, party: Party, judged: Party) -> None:
        if judged in self._twins:
            self._twins[party] = self._twins[judged]
        if judged in self._proven:
            self._proven.add(party)
        else:
            self.suspects[party] = self.suspects[judged]

    def _judge_machines(self, machines: list[Client], sightings: list[Sighting]) -> None:
        """A whole VM stands for the job only if nothing that we can see shares it."""
        rivals = any(sighting.holds_device and sighting not in self._job for sighting in sightings)
        for machine in machines if self._job else ():
            if rivals or len({each.pid for each in machines}) > 1:
                self._suspect(machine, self._job)
            else:
                self._proven.add(Party(machine.number))

    def _suspect(self, client: Client, sightings: set[Sighting]) -> None:
        if sightings:
            self.suspects[Party(client.number)] = {Party(None, s.process or (s.pid, 0)) for s in sightings}


def _is_jobs(sighting: Sighting, analysis: Analysis, is_job: Callable[[Process], bool]) -> bool:
    if container := sighting.container:
        return any(container.startswith(scope.containers) for scope in analysis.job_scopes)
    process = analysis.roster.process(Party(None, sighting.process))
    return process is not None and is_job(process)


def _has_worked(client: Client, analysis: Analysis) -> bool:
    return any(Party(client.number) in device.traced.spans for device in analysis.devices.values())


def _reopened(clients: list[Client], jobs: set[Sighting]) -> dict[Client, Client]:
    """Each client whose thread opened the GPU again in one sighting, as after `exec`, and the last one."""
    found, latest = {}, dict[int, Client]()
    for client in sorted(clients, key=lambda client: client.start_ns or 0, reverse=True):
        later = latest.get(client.pid)
        if later and any(_fits(later, s) and _began_during(client, s) for s in jobs):
            found[client] = later
        else:
            latest[client.pid] = client
    return found


def _side_by_side(clients: list[Client]) -> set[Client]:
    """Those that had the GPU open at the same time as a namesake."""
    found, longest = set[Client](), dict[str | None, Client]()
    for client in sorted(clients, key=lambda client: client.start_ns or 0):
        other = longest.get(client.name)
        if other and (client.start_ns or 0) < (other.end_ns or FOREVER):
            found |= {client, other}
        longest[client.name] = max(client, other or client, key=lambda each: each.end_ns or FOREVER)
    return found


def _groups(clients: list[Client], sightings: list[Sighting]) -> Iterator[_Group]:
    """Clients that compete for a sighting belong together."""
    named: dict[str | None, list[Sighting]] = {}
    for sighting in sightings:
        for name in sighting.names:
            named.setdefault(name, []).append(sighting)
    group_of: dict[Sighting, _Group] = {}
    for client in clients:
        fitting = [sighting for sighting in named.get(client.name, ()) if _fits(client, sighting)]
        group = _Group([client], [sighting for sighting in fitting if sighting not in group_of])
        for earlier in {id(group_of[s]): group_of[s] for s in fitting if s in group_of}.values():
            group.clients += earlier.clients
            group.sightings += earlier.sightings
        group_of |= dict.fromkeys(group.sightings, group)
    yield from {id(group): group for group in group_of.values()}.values()


def _fits(client: Client, sighting: Sighting) -> bool:
    return client.name in sighting.names and _coincides(client, sighting)


def _began_during(client: Client, sighting: Sighting) -> bool:
    earliest_ns = (sighting.absent_ns or 0) - _SLACK_NS
    return client.start_ns is not None and earliest_ns <= client.start_ns <= (sighting.gone_ns or FOREVER)


def _coincides(client: Client, sighting: Sighting) -> bool:
    if not _began_during(client, sighting) or (sighting.absent_ns is None and sighting.holds_device):
        return False
    if client.end_ns is None or sighting.last_ns is None or sighting.gone_ns is None:
        return client.end_ns is None and sighting.gone_ns is None
    early_ns = _SLACK_NS if sighting.holds_device else _EXIT_NS
    return sighting.last_ns - early_ns <= client.end_ns <= sighting.gone_ns + _SLACK_NS


def _could_hide(client: Client, sighting: Sighting) -> bool:
    """For a process of the job that no client fits: it was there before us, or a name or a time is off."""
    if client.start_ns is None:
        return sighting.absent_ns is None and client.name in sighting.names
    return _coincides(client, sighting) or (_began_during(client, sighting) and client.name in sighting.names)


def _pair_off(group: _Group) -> bool:
    """Whether each client has a process of its own that we saw open the device at that very time."""
    free = sorted((s for s in group.sightings if s.holds_device), key=lambda sighting: sighting.first_ns)
    for client in sorted(group.clients, key=lambda client: client.start_ns or 0):
        timely = (s for s in free if _fits(client, s) and (client.start_ns or 0) <= s.first_ns + _SLACK_NS)
        if (sighting := next(timely, None)) is None:
            return False
        free.remove(sighting)
    return True
