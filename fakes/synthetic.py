"""Synthetic recordings, in the shape of the real ones, for cases that we have no recording of."""

from fakes import replay
from fakes.driver import RECORD, Task
from gpuwitness.units import MS

JOB, OTHER = 100, 200
START_NS, GPU_EPOCH_NS, WALL_US = 1000 * 10**9, 10**18, 1_800_000_000 * 10**6


def recording(stays, holders, length_ms=3000, job=(JOB,), root=True, host=True, sequence=65530):
    """Times are milliseconds. `stays` are (driver pid, start, end or None), and are busy throughout.
    `holders` are (pid, kind, from, until or None).
    """
    records = [
        (tag, pid, t_ms)
        for pid, start, end in stays
        for tag, t_ms in ((6, start), (7, end))
        if t_ms is not None
    ]
    raw = [
        (
            t_ms,
            RECORD.pack(
                0, 0, 0, tag, 0, (sequence + n) % 65536, pid, pid, 0, 255, 255, GPU_EPOCH_NS + int(t_ms * MS)
            ),
        )
        for n, (tag, pid, t_ms) in enumerate(records)
    ]
    drains = [
        {"t_ns": _ns(t), "dropped": 0, "records": b"".join(r for at, r in raw if t - 100 <= at < t).hex()}
        for t in range(100, length_ms + 1, 100)
    ]
    return {
        "gpu": "Synthetic GPU",
        "driver": "580.178.04",
        "observer": {"root": root, "host_pid_namespace": host},
        "job_pids": list(job),
        "clocks": [[_ns(t), GPU_EPOCH_NS + t * MS, _ns(t)] for t in (0, length_ms)],
        "drains": drains,
        "polls": [_poll(t, stays, holders, host) for t in range(5, length_ms, 50)],
    }


def _ns(t_ms):
    return START_NS + t_ms * MS


def _poll(t, stays, holders, host):
    poll = {"t_ns": _ns(t), "wall_us": WALL_US + t * 1000, "device_samples": [], "process_samples": []}
    for kind in ("compute", "graphics", "mps"):
        present = (h for h in holders if h[1] == kind and h[2] <= t and (h[3] is None or t < h[3]))
        poll[kind] = [[pid, 512 << 20] for pid, *_ in present]
    if t % 200 == 5:
        busy_ms = sum(max(0, min(end or t, t) - max(start, t - 200)) for _, start, end in stays)
        percent = min(99, int(busy_ms / 2))
        poll["device_samples"] = [[poll["wall_us"], percent]]
        resident = [pid for pid, start, end in stays if host and start <= t < (end or t + 1)]
        poll["process_samples"] = [[poll["wall_us"], pid, percent] for pid in resident]
    return poll


def frames(recording, tasks=None, speeds=None, xids=None, **world):
    """`tasks` replaces what `/proc` shows: pid to a function of milliseconds that gives a `Task` or None.
    `speeds` is a function of milliseconds that gives `World.clocks`. `xids` are (milliseconds, Xid).
    """
    waiting = list(xids or ())

    class World(replay.RecordedWorld):
        """Nobody copies, and threads sleep unless a task says otherwise."""

        has_pcie_counts = True

        def clocks(self):
            return speeds((self.now_ns - START_NS) / MS) if speeds else super().clocks()

        def next_xid(self):
            if xids is None:
                return super().next_xid()
            return waiting.pop(0)[1] if waiting and _ns(waiting[0][0]) <= self.now_ns else None

        def tasks(self):
            changed = {pid: task((self.now_ns - START_NS) / MS) for pid, task in (tasks or {}).items()}
            found = {pid: task for pid, task in (super().tasks() | changed).items() if task}
            return {pid: task._replace(turns=task.turns or 0) for pid, task in found.items()}

    played = World(recording)
    vars(played).update(world)
    return list(replay.frames(recording, played))


def job_task(**fields):
    return Task(replay.SUBREAPER_PID, START_NS, **fields)


def visited_by(pid, at_ms=1000, length_ms=0.07):
    """The job's stays from 200 to 2800 ms, with one visit."""
    return [
        (JOB, 200, at_ms),
        (pid, at_ms + 0.08, at_ms + 0.08 + length_ms),
        (JOB, at_ms + 0.16 + length_ms, 2800),
    ]


ALONE = [(JOB, 200, 2800)]
JOB_LISTED = (JOB, "compute", 150, 2850)
THERE_ALL_ALONG = (OTHER, "compute", 0, None)
