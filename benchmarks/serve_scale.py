"""`serve` at scale, on synthetic streams. It needs no GPU.

    python -m benchmarks.serve_scale [scrape] [memory] [history]

Each part runs at two sizes, one about ten times the other. Times are CPU time. The last two take minutes.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import median

import psutil
from msgspec.structs import replace

from benchmarks._processes import cpu_ns
from fakes.cluster import START_NS, Crowd
from gpuwitness.evidence.processes import Exit, Process
from gpuwitness.storage.history.writer import HistoryWriter, Limits
from gpuwitness.units import MS, SECOND
from tests.support.serving import BUSY, GPUWITNESS, get, serving


def contained(pid, start_ns):
    cgroup = f"/kubepods/pod{pid:08x}-0000-0000-0000-{0:012}/{pid:064x}"
    return Process(pid, 1, start_ns, (), "python", ("python",), 1000, "ada", cgroups=(cgroup,))


class Pods(Crowd):
    """Each process has a pod of its own. All of them are replaced after `lifetime_s`."""

    def pid(self, gpu, seat, second=0):
        return 1000 + (second // self.lifetime_s * self.gpus + gpu) * self.seats + seat

    def share(self, seat):
        return 1 / self.seats

    def _opening(self, gpu):
        return (contained(r.pid, 0) if isinstance(r, Process) else r for r in super()._opening(gpu))

    def _second(self, gpu, second):
        t_ns = START_NS + second * SECOND
        for seat in range(self.seats if second and second % self.lifetime_s == 0 else 0):
            yield Exit((self.pid(gpu, seat, second - 1), 1), t_ns)
            yield contained(self.pid(gpu, seat, second), t_ns)
        yield from (r for r in super()._second(gpu, second) if not isinstance(r, Process | Exit))


class Steady(Crowd):
    """Every second is like the first, which spares making 36 million records one by one."""

    def _switches(self, gpu, second):
        batch = first_second(self)
        first_ns = int.from_bytes(batch.steps_ns[:8], "little") + second * SECOND
        return replace(batch, steps_ns=first_ns.to_bytes(8, "little") + batch.steps_ns[8:])


@cache
def first_second(crowd):
    return Crowd._switches(crowd, 0, 0)


def wait_for_the_end(node):
    assert any("replay is over" in line for line in node.process.stderr)


def scrape(folder):
    usual_ms, tenfold_ms = (scrape_ms(folder, seats) for seats in (63, 630))
    return usual_ms <= 100 and tenfold_ms <= 15 * usual_ms


def scrape_ms(folder, seats):
    capture = Pods(3, gpus=8, seats=seats, turns=2).write(folder / "pods")
    with serving("--replay", capture, "--speed", 100, "--max-workloads", 10_000) as node:
        wait_for_the_end(node)
        workloads, times_ms = len(node.page().find(BUSY)), []
        for _ in range(9):
            before_ns = cpu_ns(node.process)
            get(f"{node.url}/metrics", **{"Accept-Encoding": "gzip"})
            times_ms.append((cpu_ns(node.process) - before_ns) / MS)
    print(
        f"a scrape of 8 GPUs, {workloads} workloads: {median(times_ms):.0f} ms, at worst {max(times_ms):.0f}"
    )
    assert workloads == 8 * seats
    return median(times_ms)


def memory(folder):
    capture, sizes = Pods(2000, seats=50, lifetime_s=1, turns=2).write(folder / "short"), []
    options = "--speed", 1e6, "--per-process", "--history", folder / "history", "--history-size", "10MB"
    with serving("--replay", capture, *options) as node:
        for seconds in range(200, 2001, 200):
            while (node.page().sum("gpu_evidence_seconds_total") or 0) < seconds - 1:
                time.sleep(2)
            sizes.append(psutil.Process(node.process.pid).memory_info().rss / 2**20)
    print("MiB after each 10,000 of 100,000 short processes:", *(f"{size:.0f}" for size in sizes))
    return sizes[-1] <= 1.05 * sizes[4]  # a process's running total is kept for ten minutes


def history(folder):
    """Ten minutes should cost the same, however much lies around them."""
    return max(excerpt_s(folder / str(hours), hours) for hours in (2, 24)) <= 2


def excerpt_s(folder, hours):
    writer = HistoryWriter(folder, Limits(4 << 30, 7 * 86400 * SECOND), sys.exit)
    for frame in Steady(hours * 3600, seats=4, turns=125).frames():
        writer.feed(frame)
    writer.close()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output(
        [*GPUWITNESS, "report", folder, "--from=-15m", "--to=-5m", "--json"], stderr=subprocess.DEVNULL
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    records = 2 * sum(row["stays"] for row in json.loads(output)["gpus"][0]["processes"])
    print(f"ten minutes ({records:,} records) out of {hours} h of history: {seconds:.2f} s, with start-up")
    assert records == 600_000
    return seconds


def main(names):
    results = []
    for check in (scrape, memory, history):
        if check.__name__ in names or not names:
            with tempfile.TemporaryDirectory() as folder:
                results.append(check(Path(folder)))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
