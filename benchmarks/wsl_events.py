"""CPU time that each of Windows' events costs in the distro: `python -m benchmarks.wsl_events`.

The events are synthetic. It covers parsing, the join and the analysis, and not the observer on Windows.
"""

import itertools
import time

import msgspec

from fakes.wsl import etw
from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.evidence.clients import FIRST_NUMBER, Metered
from gpuwitness.evidence.stream import Framer
from gpuwitness.sources.wsl import messages
from gpuwitness.sources.wsl.names import Directory
from gpuwitness.sources.wsl.trace import DELAY_NS, Tracer
from gpuwitness.units import MS, SECOND, US

PACKET_PERIOD_NS, POLL_NS, LENGTH_NS = 200 * US, 200 * MS, 10 * SECOND


def script() -> list[tuple[int, bytes]]:
    users = [etw.User(0x100 * n, n, "python", etw.OUR_VM) for n in range(1, 5)]
    rundown = [*etw.adapter_rundown(), *(raw for user in users for raw in user.objects("rundown"))]
    timed = [(1, raw) for raw in (*rundown, *etw.probe("gpuw-0"))]
    for t_ns, user in zip(range(MS, LENGTH_NS, PACKET_PERIOD_NS), itertools.cycle(users)):
        start, end = user.packet()
        timed += [*((t_ns, raw) for raw in start), *((t_ns + 100 * US, raw) for raw in end)]
    return [(t_ns, msgspec.json.encode(messages.Event(0, t_ns, *raw))) for t_ns, raw in timed]


def main() -> None:
    lines, analysis, framer = script(), Analysis(), Framer("windows")
    tracer = Tracer({etw.LUID: etw.UUID}, Directory(), itertools.count(FIRST_NUMBER))
    analysis.feed(framer.frame(0, [Metered(etw.UUID)]))
    started = time.process_time()
    for poll, batch in itertools.groupby(lines, lambda line: line[0] // POLL_NS):
        for t_ns, line in batch:
            tracer.add(messages.decoder.decode(line), t_ns)
        tracer.begin("gpuw-0", 2)
        analysis.feed(framer.frame(poll * POLL_NS, tracer.settle(poll * POLL_NS - DELAY_NS)))
    analysis.feed(framer.frame(LENGTH_NS, tracer.settle(LENGTH_NS)))
    analysis.finish()
    seconds = time.process_time() - started
    stays = sum(use.stays for use in analysis.totals.gpus[etw.UUID].uses.values())
    print(f"{len(lines):,} events, {stays:,} packets: {1e6 * seconds / len(lines):.1f} µs an event")


if __name__ == "__main__":
    main()
