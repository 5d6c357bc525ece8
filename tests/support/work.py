"""Synthetic activities and ranges beside a synthetic trace. Times are milliseconds."""

from itertools import pairwise

from fakes import synthetic
from fakes.synthetic import JOB, START_NS
from gpuwitness.evidence.activity import (
    Activities,
    Activity,
    ActivityCoverage,
    Operation,
    RangeMark,
    RangeMarks,
)
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import Framer
from gpuwitness.units import MS


def ns(t_ms):
    return START_NS + round(t_ms * MS)


def kernel(start, end, launch=None, name="spin", operation=Operation.KERNEL):
    return Activity(
        operation, ns(start), ns(end) - ns(start), name, launch_ns=0 if launch is None else ns(launch)
    )


def marks(*ranges, pid=JOB):
    """Each range is a name, a start and an end or None. The ends come first, since any order is allowed."""
    ends = [RangeMark(ns(end), n, None) for n, (_, _, end) in enumerate(ranges) if end is not None]
    return RangeMarks.pack(pid, ends + [RangeMark(ns(t), n, name) for n, (name, t, _) in enumerate(ranges)])


def with_work(recording, work, *records, every_ms=200, speeds=None):
    """`work` has the activities of each pid. They come as they start, or else all at the end."""
    stream = synthetic.frames(recording, speeds=speeds)
    gpu = next(record.uuid for frame in stream for record in frame.records if isinstance(record, Gpu))
    first_ns, last_ns, profiler = stream[0].t_ns, stream[-1].t_ns, Framer("profiler")
    edges = [
        first_ns,
        *(range(first_ns + every_ms * MS, last_ns, every_ms * MS) if every_ms else ()),
        last_ns,
    ]
    frames = [profiler.frame(first_ns, [ActivityCoverage(), *records])]
    for since_ns, t_ns in pairwise(edges):
        due = {pid: [each for each in own if since_ns <= each.start_ns < t_ns] for pid, own in work.items()}
        batches = [Activities.pack(gpu, pid, own) for pid, own in due.items() if own]
        frames.append(profiler.frame(t_ns, batches, last=t_ns == last_ns))
    return [*sorted(stream[:-1] + frames, key=lambda frame: frame.t_ns), stream[-1]]
