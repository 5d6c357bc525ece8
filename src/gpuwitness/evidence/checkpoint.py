"""The evidence that still holds, for a reader that joins a stream late."""

from collections.abc import Hashable

from gpuwitness.evidence.activity import ActivityRecord
from gpuwitness.evidence.clients import Caveat, Client, DisplayList, Metered, OpenDevice, RunningTime, Work
from gpuwitness.evidence.clock_speeds import ClockSpeeds
from gpuwitness.evidence.coverage import Coverage, Gap, SourceFailed, Unavailable
from gpuwitness.evidence.engine import ClockPair, LoadSamples, Switches
from gpuwitness.evidence.job import Job, JobEnd, JobScope, Regions
from gpuwitness.evidence.machine import Gauges, Gpu, Host, HostClock, SelftestOutcome, TraceCheck, XidErrors
from gpuwitness.evidence.memory import MemoryRecord
from gpuwitness.evidence.origin import Origin
from gpuwitness.evidence.other_engines import OtherEngineRecord
from gpuwitness.evidence.processes import Census, Exit, Openers, Process
from gpuwitness.evidence.stream import AnyRecord, Frame

_ORDER = (Host, HostClock, Metered, Gpu, SelftestOutcome, Process, Unavailable, Coverage, ClockPair)
"""Records that others lean on come first in a checkpoint."""
_OF_A_MOMENT = Switches | LoadSamples | Gap | Openers | Work | RunningTime | Origin | XidErrors
_PASSING = _OF_A_MOMENT | OtherEngineRecord | ActivityRecord | MemoryRecord | Regions
"""They tell of one moment or period, so a later reader has no need of them."""


class Checkpoint:
    """Follows a stream in bounded memory: the GPUs, the clocks, live identities and who is resident."""

    def __init__(self) -> None:
        self._latest: dict[str, Frame] = {}
        self._standing: dict[str, dict[Hashable, AnyRecord]] = {}

    def feed(self, frame: Frame) -> None:
        self._latest[frame.source] = frame
        standing = self._standing.setdefault(frame.source, {})
        for record in frame.records:
            match record:
                case Switches() if record.tags:
                    standing[Switches, record.gpu] = record
                case Switches() if record.lost_before != 0:
                    standing.pop((Switches, record.gpu), None)
                case Host() | HostClock() | Job() | JobEnd():
                    standing[type(record)] = record
                case JobScope() | DisplayList() | Caveat() | TraceCheck():
                    standing[record] = record
                case Gpu():
                    standing[Gpu, record.uuid] = record
                case ClockPair() | Census() | Gauges() | ClockSpeeds() | Metered() | SelftestOutcome():
                    standing[type(record), record.gpu] = record
                case Coverage() | Unavailable():
                    standing[record.kind, record.gpu] = record
                    if record.kind == "trace":  # the last resident of an earlier trace says nothing now
                        standing.pop((Switches, record.gpu), None)
                case Process():
                    standing[record.key] = record
                case Client() | OpenDevice():
                    standing[record.key] = record
                    if record.has_ended:
                        del standing[record.key]
                case Exit():
                    standing.pop(record.process, None)
                case SourceFailed():
                    self._latest.pop(record.source, None)
                    self._standing.pop(record.source, None)
                case _ if not isinstance(record, _PASSING):
                    raise TypeError(f"nothing says whether a checkpoint needs {type(record).__name__}")

    def frames(self) -> list[Frame]:
        """A frame for each source, after which the stream can go on where it is now."""
        return [
            Frame(source, frame.sequence, frame.t_ns, self._records(source), frame.last, checkpoint=True)
            for source, frame in self._latest.items()
        ]

    def _records(self, source: str) -> list[AnyRecord]:
        records = [r.last() if isinstance(r, Switches) else r for r in self._standing[source].values()]
        return sorted(records, key=lambda r: _ORDER.index(type(r)) if type(r) in _ORDER else len(_ORDER))
