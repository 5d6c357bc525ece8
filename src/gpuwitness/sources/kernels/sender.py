"""One process of the job, as far as its library has told us."""

from collections.abc import Iterator

from gpuwitness.evidence.activity import ActivityLoss, ProcessRank
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.kernels import messages, refusals
from gpuwitness.sources.kernels.graphs import GraphLaunches
from gpuwitness.sources.kernels.launches import Launches
from gpuwitness.sources.kernels.messages import Kind
from gpuwitness.sources.kernels.refusals import Ending
from gpuwitness.units import FOREVER, plural

LEFT = "It was killed, or left by _exit or exec, before it had sent its last ones."
REMAINS = "It was still running when the command ended."
_CUT_SHORT = {
    Ending.GAVE_WAY: "Its own profiler took over.",
    Ending.EXITED_UNFLUSHED: "It exited while its own profiler was on, and CUPTI still had its last ones.",
}
_MOST_EARLY = 256


class Sender:
    """Turns one connection's messages into records."""

    def __init__(self, pid: int, now_ns: int, only_gpu: str | None) -> None:
        self.pid, self.progress = pid, messages.Progress(now_ns)
        self._only_gpu, self._gpus = only_gpu, list[str]()
        self._buffer, self._early = bytearray(), list[bytes]()
        """Work can come before the driver has said which GPU is which."""
        self._unplaced, self._launches = 0, Launches(pid)
        self._graphs = GraphLaunches(pid, self._launches.times_ns)
        self._sent_until_ns: int | None = None
        self._ending: Ending | None = None

    def feed(self, data: bytes) -> Iterator[AnyRecord]:
        """Raises `ValueError` for what our library cannot have sent."""
        self._buffer += data
        for kind, body in messages.take(self._buffer):
            match kind:
                case Kind.DEVICES:
                    self._gpus = [self._only_gpu or uuid for uuid in messages.devices(body)]
                    yield from map(Gpu, self._gpus)
                case Kind.WORK:
                    self._early.append(body)
                case Kind.PROGRESS:
                    self.progress = messages.progress(body)
                    self._sent_until_ns = self.progress.horizon_ns
                    yield from self._take(self.progress.horizon_ns)
                case Kind.CALLS:
                    self._launches.add_calls(messages.calls(body))
                case Kind.MARKS:
                    yield messages.marks(body, self.pid)
                case Kind.RANK:
                    yield ProcessRank(self.pid, messages.rank(body))
                case Kind.ENDING:
                    self._ending = Ending(int.from_bytes(body[:1], "little"))
                    yield from self._take(FOREVER)
                    yield from refusals.of_process(self.pid, self._ending, body[1:].decode(errors="replace"))
            if self._gpus or self._ending is not None or len(self._early) > _MOST_EARLY:
                self._place()

    def finish(self, if_cut_off: str) -> Iterator[AnyRecord]:
        """Once there is no more to hear."""
        yield from self._take(FOREVER)
        yield from self._losses(if_cut_off)

    def _take(self, horizon_ns: int) -> Iterator[AnyRecord]:
        yield from self._launches.take(horizon_ns)
        yield from self._graphs.take(horizon_ns)

    def _losses(self, if_cut_off: str) -> Iterator[ActivityLoss]:
        for count, what in (
            (self.progress.dropped, "found no room in the buffers"),
            (self.progress.unfinished, "had not finished at the end"),
            (self._unplaced, "came from a GPU that the driver did not name"),
        ):
            if count:
                yield ActivityLoss(self.pid, count, f"{plural(count, 'record')} {what}.")
        if self.progress.uncounted:
            yield ActivityLoss(self.pid, None, "CUPTI could not say how many it had dropped.")
        if count := self.progress.dropped_marks:
            detail = f"Only NVTX ranges are missing: {count:,} found no room."
            yield ActivityLoss(self.pid, 0, detail, from_ns=FOREVER)
        if detail := if_cut_off if self._ending is None else _CUT_SHORT.get(self._ending, ""):
            yield ActivityLoss(self.pid, None, detail, from_ns=None if self._early else self._sent_until_ns)

    def _place(self) -> None:
        early, self._early = self._early, []
        for work in (each for body in early for each in messages.work(body)):
            if work.device >= len(self._gpus):
                self._unplaced += len(work.rows)
                continue
            self._launches.add_work(gpu := self._gpus[work.device], work)
            self._graphs.add(gpu, work.graph_spans())
