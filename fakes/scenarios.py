"""Random synthetic scenarios with a known truth: who lived, held a context and computed, and when.

The timings are those of the real recordings. `scenario_evidence` turns a scenario into evidence.
Times are milliseconds since the job's launch.
"""

import itertools
import math
import random
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from fakes.driver import KERNEL_PID, World

USER, STRANGER = 1000, 1001
LONG_AGO, NEVER = -5000.0, 1e6
_SWITCH_MS, _SLICE_MS = 0.085, 2.1
_LISTED_EARLY_MS, _SHORTEST_LISTING_MS = (32, 254), 112
"""How long before its first stay a real process is listed, and for how long at least if it gets that far."""


@dataclass(eq=False)
class Actor:
    host_pid: int
    local_pid: int | None
    """None outside the observer's PID namespace."""
    part: str
    """Job, neighbour, display, watchdog, or friend: a neighbour whom --allow names."""
    uid: int
    born: float
    died: float = NEVER
    execs: float = NEVER
    wakes_ms: float | None = None
    """How often its main thread runs when it has no work to hand in."""


@dataclass(eq=False)
class Context:
    actor: Actor = field(repr=False)
    gpu: int
    number: int
    listed: float
    destroyed: float
    unlisted: float
    bursts: list[tuple[float, float]] = field(repr=False)
    """When work is handed in, and how much."""


class Turn(NamedTuple):
    context: Context
    start: float
    end: float


class Transfer(NamedTuple):
    """Work on another engine: copying, allocating or decoding. It is all handed in at `queued`, if set."""

    context: Context
    kind: str
    start: float
    end: float
    queued: float | None = None


class Pause(NamedTuple):
    start: float
    end: float


def after(pauses, t_ms):
    """The time, put off until no pause is under way."""
    return next((pause.end for pause in pauses if pause.start <= t_ms < pause.end), t_ms)


def before(pauses, t_ms):
    return next((pause.start for pause in pauses if pause.start <= t_ms < pause.end), t_ms)


class Scenario:
    driver, opened, has_watchdog, mig_gpu = World.driver, -30, False, None

    def __init__(self, seed):
        chance = self._chance = random.Random(seed)
        self.seed = seed
        self.in_namespace = chance.random() < 0.45
        self.uid = USER if chance.random() < 0.35 else 0
        self.gpus = chance.choice([1, 1, 1, 2])
        self.loses_silently = chance.random() < 0.2
        self.has_hidepid = chance.random() < 0.2
        self.attaches = chance.random() < 0.1
        """The job's first process has its context already, as under `watch()`."""
        self.actors, self.contexts, self._pids = [], [], itertools.count(5000)
        self._cast_job()
        for _ in range(chance.choice([0, 1, 1, 1, 2, 3])):
            self._cast_neighbour()
        if chance.random() < 0.25 and not self.in_namespace:
            self._cast_display()
        self.slow_lists = self._pauses(0.3, 400)
        """The driver keeps a poll waiting, and answers as things stand afterwards."""
        self.stopped = {name: self._pauses(0.1, 1900) for name in ("observer", "nvml", "trace")}
        self.has_gpm, self.has_pcie_counts = chance.random() < 0.6, chance.random() < 0.95
        self.transfers = [each for context in self.contexts for each in self._transfer(context)]
        self._vary(random.Random(f"machine {seed}"))
        self.schedule()

    def _vary(self, chance):
        """These have a generator of their own, so that a seed keeps its processes."""
        if self.gpus > 1 and chance.random() < 0.7:  # for so long before the job that its GPUs are quiet
            self.opened = -chance.uniform(1100, 1500)
        if chance.random() < 0.2:
            self.driver = "550.163.01"
        if chance.random() < 0.2:
            self.cast_watchdog(chance.uniform(0, 2000), chance.randrange(self.gpus))

    def cast_watchdog(self, first, gpu=0, period=7003):
        """It is in no list, and takes no memory while we watch."""
        self.has_watchdog = True
        bursts = [(first + n * period, 0.005) for n in range(int((self.end - first) / period) + 1)]
        actor = Actor(KERNEL_PID, None, "watchdog", 0, LONG_AGO)
        self.contexts.append(Context(actor, gpu, 0, NEVER, NEVER, NEVER, bursts))

    def schedule(self):
        schedules = [_schedule([c for c in self.contexts if c.gpu == gpu]) for gpu in range(self.gpus)]
        self.stays, self.work = zip(*schedules, strict=True)

    @property
    def is_whole(self):
        return not (self.slow_lists or any(self.stopped.values()))

    @property
    def noticed_end(self):
        return after(self.stopped["observer"], self.end)

    def _cast_job(self):
        chance, born = self._chance, LONG_AGO if self.attaches else 5.0
        for _ in range(chance.choice([1, 1, 2, 3])):
            under_sudo = self.uid and chance.random() < 0.05
            actor = self._actor("job", 0 if under_sudo else self.uid, born, inside=True)
            self._live(actor, max(born, 0) + chance.uniform(20, 400), chance.choice([60, 400, 1200]))
            born = chance.choice([max(born, 5), actor.died]) + chance.choice([0, chance.uniform(0, 900)])
        if chance.random() < 0.2:  # a forked worker has the GPU open, and no context
            self._actor("job", self.uid, chance.uniform(5, actor.died), inside=True).died = actor.died
        last = self.actors[0] if chance.random() < 0.15 else max(self.actors, key=lambda actor: actor.died)
        self.end = last.died + chance.choice([2, 2, chance.uniform(2, 900)])
        """The command's end. Whoever of the job lives longer is a daemon."""

    def _cast_neighbour(self):
        chance, moment = self._chance, self._near_an_edge()
        born = chance.choice([LONG_AGO, moment - chance.uniform(20, 600)])
        uid = chance.choice([self.uid, STRANGER])
        part = "friend" if chance.random() < 0.15 else "neighbour"
        actor = self._actor(part, uid, born, inside=part == "friend" or chance.random() < 0.3)
        last_holders = {other.host_pid: other for other in self.actors[:-1]}.values()
        dead = [other for other in last_holders if other.died < born - 600 * self.in_namespace]
        if dead and chance.random() < 0.3:
            actor.host_pid = chance.choice(dead).host_pid
            actor.local_pid = actor.local_pid if self.in_namespace else actor.host_pid
        if born > LONG_AGO:
            self._live(actor, moment, chance.choice([1, 1, 200, 3000]))
            return
        bursts = chance.choice([[], [(moment, 0.01)], [(moment, 30)], [(-300, max(1, moment + 300))]])
        until = chance.choice([NEVER, max(moment, -20) + chance.uniform(1, 100)])
        actor.died = self._hold(actor, LONG_AGO, until, [(chance.uniform(-900, -400), 1), *bursts]).unlisted

    def _transfer(self, context):
        """A job may copy, and so may a neighbour that was there first. Some wake and do nothing."""
        chance, actor = self._chance, context.actor
        if actor.part == "job" and chance.random() < 0.15:
            start = context.bursts[-1][0]
            yield from self._clipped(Transfer(context, "copy", start, start + chance.choice([0.5, 40])))
        elif actor.part == "neighbour" and actor.born == LONG_AGO:
            actor.wakes_ms = chance.choice([None, None, 100])
            if chance.random() < 0.3:
                start = chance.choice([-1000, self._near_an_edge()])
                kind, end = (
                    chance.choice(["copy", "copy", "allocate", "decode"]),
                    max(start, 0) + chance.choice([40, 400, 5000]),
                )
                queued = start if kind == "copy" and chance.random() < 0.5 else None
                yield from self._clipped(Transfer(context, kind, start, end, queued))

    def _clipped(self, transfer):
        if transfer.start < transfer.context.destroyed:
            yield transfer._replace(end=min(transfer.end, transfer.context.destroyed))

    def _cast_display(self):
        frames = [(t, 0.1) for t in range(-100, int(self.end) + 200, 50)]
        self._hold(self._actor("display", STRANGER, LONG_AGO, inside=True), LONG_AGO, NEVER, frames)

    def _actor(self, part, uid, born, inside):
        pid = next(self._pids)
        local_pid = pid if not self.in_namespace else pid - 4990 if inside else None
        self.actors.append(Actor(pid, local_pid, part, uid, born))
        return self.actors[-1]

    def _live(self, actor, first_stay, length):
        """It creates a context and computes. It may be killed at any time, or exec and do so again."""
        chance = self._chance
        first_stay = max(first_stay, actor.born + 1 + _LISTED_EARLY_MS[0])
        earliest = max(first_stay - chance.uniform(*_LISTED_EARLY_MS), actor.born + 1)
        listed = earliest if actor.born > LONG_AGO else LONG_AGO
        ready = first_stay + chance.uniform(30, 85)
        bursts = [(first_stay + (ready - first_stay) * n / 11, 0.3) for n in range(12)]
        period = chance.choice([length, length / 5])
        bursts += [
            (ready + n * period, period * chance.choice([0.01, 0.3])) for n in range(round(length / period))
        ]
        until = ready + length + chance.uniform(1, 30)
        if chance.random() < 0.1:
            until = chance.uniform(
                max(listed, first_stay - 254, 5 if actor.part == "job" else LONG_AGO), until
            )
        actor.died = self._hold(actor, listed, until, bursts).unlisted + 1
        if chance.random() < 0.1 and until > ready:  # a second context, perhaps on another GPU
            self._hold(actor, ready, until, [(ready + 5 + n * 3, 0.3) for n in range(12)])
        elif chance.random() < 0.1:
            actor.execs = actor.died
            self._hold_again(actor)

    def _hold_again(self, actor):
        listed = actor.execs + self._chance.uniform(20, 700)
        first_stay = listed + self._chance.uniform(*_LISTED_EARLY_MS)
        bursts = [(first_stay + 5 * n, 0.3) for n in range(12)]
        actor.died = self._hold(actor, listed, first_stay + 150, bursts).unlisted + 1

    def _hold(self, actor, listed, destroyed, bursts):
        chance = self._chance
        unlisted = destroyed + chance.choice([chance.uniform(1, 30), chance.uniform(30, 250)])
        if destroyed > bursts[0][0]:
            unlisted = max(unlisted, listed + _SHORTEST_LISTING_MS)
        if actor.execs == NEVER and actor.died > destroyed:
            unlisted = min(unlisted, actor.died - 1)
        number = 1 + sum(context.actor is actor for context in self.contexts)
        gpu = chance.randrange(self.gpus)
        self.contexts.append(Context(actor, gpu, number, listed, destroyed, unlisted, bursts))
        return self.contexts[-1]

    def _near_an_edge(self):
        chance, ours = self._chance, [context for context in self.contexts if context.actor.part == "job"]
        edges = [t for c in ours for t in (max(c.listed, 0), c.bursts[0][0], c.destroyed, c.unlisted)]
        return chance.choice([*edges, 0, self.end]) + chance.uniform(-1, 1) * chance.choice([3, 100, 700])

    def _pauses(self, likelihood, longest):
        if self._chance.random() >= likelihood:
            return []
        start = max(1, self._near_an_edge())
        return [Pause(start, start + self._chance.uniform(0, longest))]


def _schedule(contexts):
    """The stays and the work on one GPU. An idle context stays until another wants the engine."""
    due = deque(sorted(((t, ms, c) for c in contexts for t, ms in c.bursts), key=lambda burst: burst[0]))
    waiting, stays, work, now = {}, [], [], -math.inf
    while due or waiting:
        now = now if waiting else max(now, due[0][0])
        while due and due[0][0] <= now:
            _, ms, context = due.popleft()
            waiting[context] = waiting.get(context, 0) + ms
        left = waiting.pop(context := next(iter(waiting)))
        if now + 2 * _SWITCH_MS >= context.destroyed:
            continue
        if not stays or stays[-1].context is not context:
            if stays:
                stays[-1] = stays[-1]._replace(end=min(stays[-1].end, now))
            stays.append(Turn(context, now := now + _SWITCH_MS, context.destroyed))
        turn = _SLICE_MS if waiting else max(_SLICE_MS, due[0][0] - now if due else left)
        work.append(Turn(context, now, min(now + min(left, turn), context.destroyed)))
        now = work[-1].end + 0.06
        while due and due[0][0] <= now:
            _, ms, other = due.popleft()
            waiting[other] = waiting.get(other, 0) + ms
        if left > turn:
            waiting[context] = waiting.pop(context, 0) + left - turn
    return stays, work


class Staged(Scenario):
    """A scenario that a test casts by hand, with `hold`, before it calls `schedule`."""

    def __init__(self, end, **facts):
        self.seed, self.end, self.gpus, self.uid = 0, end, 1, USER
        self.in_namespace = self.loses_silently = self.has_hidepid = self.attaches = False
        self.has_gpm = self.has_pcie_counts = True
        self.actors, self.contexts, self.transfers, self.slow_lists = [], [], [], []
        self.stopped = {"observer": [], "nvml": [], "trace": []}
        self._pids = itertools.count(5000)
        vars(self).update(facts)

    def hold(self, part, listed=LONG_AGO, until=NEVER, bursts=(), gpu=0, uid=None):
        """A new process with one context, whose first stay comes 40 ms after its listing."""
        actor = self._actor(part, self.uid if uid is None else uid, max(LONG_AGO, listed - 20), inside=True)
        creation = [(max(listed, LONG_AGO) + 40 + 3 * n, 0.3) for n in range(12)]
        actor.died = until + 11
        self.contexts.append(Context(actor, gpu, 1, listed, until, until + 10, [*creation, *bursts]))
        return self.contexts[-1]
