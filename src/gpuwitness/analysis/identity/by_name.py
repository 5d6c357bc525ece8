"""Under WSL2, matches Windows' clients of the GPU to our own processes, by name, count and time.

A client fits a process that had the device open if they share a name, and the client began while it was open
and ended when it was closed. One that fits no process of the job is someone else's. One that fits is the
job's only if no other reading is left.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.timing import GUEST_EXIT_NS, GUEST_SLACK_NS
from gpuwitness.evidence.clients import Client, OpenDevice
from gpuwitness.evidence.processes import Process
from gpuwitness.units import FOREVER


@dataclass
class _Group:
    """Clients and processes that could be each other."""

    clients: list[Client]
    open_devices: list[OpenDevice]


class GuestMatcher:
    """Says which clients are the job's, which may be, and which process of ours each is."""

    def __init__(self, analysis: Analysis, is_job: Callable[[Process], bool]) -> None:
        self._processes: dict[Owner, Owner] = {}
        self._proven: set[Owner] = set()
        self.candidates: dict[Owner, tuple[Owner, ...]] = {}
        """For a client, the job's processes in our `/proc` that it may be."""
        self.suspects: dict[Owner, set[Owner]] = {}
        """The clients that may or may not be the job's, and which of its processes they could be."""
        clients = analysis.clients
        open_devices = list(clients.open_devices.values())
        self._job = {open_device for open_device in open_devices if _is_jobs(open_device, analysis, is_job)}
        ours = [client for client in clients.by_owner.values() if client.may_be_ours]
        reopened = _reopened(ours, self._job)
        ours = [client for client in ours if client not in reopened]
        unmatched, spare = {client.number: client for client in ours}, set(self._job)
        groups = list(_groups(ours, open_devices))
        claims = [c for group in groups if self._job.intersection(group.open_devices) for c in group.clients]
        crowded = _side_by_side([client for client in claims if _has_worked(client, analysis)])
        for group in groups:
            self._match_group(group, is_lone=len(group.clients) == 1 and group.clients[0] not in crowded)
            spare.difference_update(group.open_devices)
            for client in group.clients:
                del unmatched[client.number]
        for client in unmatched.values():
            self._suspect(client, {open_device for open_device in spare if _could_hide(client, open_device)})
        for earlier, later in reopened.items():
            self._match_alike(Owner(earlier.number), Owner(later.number))
        machines = [client for client in clients.by_owner.values() if client.encloses_us]
        if job := analysis.job:
            self._match_machines(machines, [s for s in open_devices if (s.gone_ns or FOREVER) >= job.t_ns])

    def alias(self, owner: Owner) -> Owner:
        """The process in our `/proc` that a client is proven to be, else the owner itself."""
        return self._processes.get(owner, owner)

    def belongs(self, owner: Owner) -> bool | None:
        return None if owner in self.suspects else owner in self._proven

    def _match_group(self, group: _Group, is_lone: bool) -> None:
        """Beside a namesake, a client could be a stranger that happens to end with an idle worker."""
        owners, jobs = [Owner(c.number) for c in group.clients], self._job.intersection(group.open_devices)
        self.candidates |= dict.fromkeys(owners, tuple(Owner(None, s.process) for s in jobs if s.process))
        if len(owners) == len(group.open_devices) == 1 and (process := group.open_devices[0].process):
            self._processes[owners[0]] = Owner(None, process)
        if len(jobs) == len(group.open_devices) and (is_lone or _pair_off(group)):
            self._proven.update(owners)
        else:
            for client in group.clients:
                self._suspect(client, {open_device for open_device in jobs if _fits(client, open_device)})

    def _match_alike(self, owner: Owner, matched: Owner) -> None:
        self.candidates[owner] = self.candidates.get(matched, ())
        if matched in self._processes:
            self._processes[owner] = self._processes[matched]
        if matched in self._proven:
            self._proven.add(owner)
        else:
            self.suspects[owner] = self.suspects[matched]

    def _match_machines(self, machines: list[Client], open_devices: list[OpenDevice]) -> None:
        """A whole VM stands for the job only if nothing that we can see shares it."""
        rivals = any(each.holds_device and each not in self._job for each in open_devices)
        for machine in machines if self._job else ():
            if rivals or len({each.pid for each in machines}) > 1:
                self._suspect(machine, self._job)
            else:
                self._proven.add(Owner(machine.number))

    def _suspect(self, client: Client, open_devices: set[OpenDevice]) -> None:
        if open_devices:
            self.suspects[Owner(client.number)] = {Owner(None, s.process or (s.pid, 0)) for s in open_devices}


def _is_jobs(open_device: OpenDevice, analysis: Analysis, is_job: Callable[[Process], bool]) -> bool:
    if container := open_device.container:
        return any(container.startswith(scope.containers) for scope in analysis.job_scopes)
    process = analysis.process_table.process(Owner(None, open_device.process))
    return process is not None and is_job(process)


def _has_worked(client: Client, analysis: Analysis) -> bool:
    return any(Owner(client.number) in device.traced.spans for device in analysis.devices.values())


def _reopened(clients: list[Client], jobs: set[OpenDevice]) -> dict[Client, Client]:
    """Each client whose thread opened the GPU again without a pause, as after `exec`, and the last one."""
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


def _groups(clients: list[Client], open_devices: list[OpenDevice]) -> Iterator[_Group]:
    """Clients that compete for a process belong together."""
    named: dict[str | None, list[OpenDevice]] = {}
    for open_device in open_devices:
        for name in open_device.names:
            named.setdefault(name, []).append(open_device)
    group_of: dict[OpenDevice, _Group] = {}
    for client in clients:
        fitting = [open_device for open_device in named.get(client.name, ()) if _fits(client, open_device)]
        group = _Group([client], [open_device for open_device in fitting if open_device not in group_of])
        for earlier in {id(group_of[s]): group_of[s] for s in fitting if s in group_of}.values():
            group.clients += earlier.clients
            group.open_devices += earlier.open_devices
        group_of |= dict.fromkeys(group.open_devices, group)
    yield from {id(group): group for group in group_of.values()}.values()


def _fits(client: Client, open_device: OpenDevice) -> bool:
    return client.name in open_device.names and _coincides(client, open_device)


def _began_during(client: Client, open_device: OpenDevice) -> bool:
    earliest_ns = (open_device.absent_ns or 0) - GUEST_SLACK_NS
    return client.start_ns is not None and earliest_ns <= client.start_ns <= (open_device.gone_ns or FOREVER)


def _coincides(client: Client, open_device: OpenDevice) -> bool:
    if not _began_during(client, open_device) or (open_device.absent_ns is None and open_device.holds_device):
        return False
    if client.end_ns is None or open_device.last_ns is None or open_device.gone_ns is None:
        return client.end_ns is None and open_device.gone_ns is None
    early_ns = GUEST_SLACK_NS if open_device.holds_device else GUEST_EXIT_NS
    return open_device.last_ns - early_ns <= client.end_ns <= open_device.gone_ns + GUEST_SLACK_NS


def _could_hide(client: Client, open_device: OpenDevice) -> bool:
    """For a process of the job that no client fits: it was there before us, or a name or a time is off."""
    if client.start_ns is None:
        return open_device.absent_ns is None and client.name in open_device.names
    is_namesake = client.name in open_device.names and _began_during(client, open_device)
    return is_namesake or _coincides(client, open_device)


def _pair_off(group: _Group) -> bool:
    """Whether each client has a process of its own that we saw open the device at that very time."""
    free = sorted((each for each in group.open_devices if each.holds_device), key=lambda each: each.first_ns)
    for client in sorted(group.clients, key=lambda client: client.start_ns or 0):
        opened_ns = (client.start_ns or 0) - GUEST_SLACK_NS
        timely = (each for each in free if _fits(client, each) and opened_ns <= each.first_ns)
        if (open_device := next(timely, None)) is None:
            return False
        free.remove(open_device)
    return True
