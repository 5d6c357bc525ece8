"""One process of the job, as far as its library has told us."""

from collections.abc import Iterator

from gpuwitness.evidence.activity import ActivityLoss
from gpuwitness.evidence.machine import Gpu
from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.sources.kernels import messages, refusals
from gpuwitness.sources.kernels.graphs import GraphLaunches
from gpuwitness.sources.kernels.messages import Kind
from gpuwitness.sources.kernels.refusals import Ending
from gpuwitness.units import FOREVER, plural

LEFT = "It was killed, or left by _exit or exec, before it had sent its last ones."
REMAINS = "It was still running when the command ended."
_MOST_EARLY = 256


class Sender:
    """Turns one connection's messages into records."""

    def __init__(self, pid: int, now_ns: int, only_gpu: str | None) -> None:
        self.pid, self.progress = pid, messages.Progress(now_ns)
        self._only_gpu, self._gpus = only_gpu, list[str]()
        self._buffer, self._early = bytearray(), list[bytes]()
        """Work can come before the driver has said which GPU is which."""
        self._unplaced, self._graphs = 0, GraphLaunches(pid)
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
                    yield from self._graphs.take(self.progress.horizon_ns)
                case Kind.ENDING:
                    self._ending = Ending(int.from_bytes(body[:1], "little"))
                    if self._ending is not Ending.EXITED:
                        yield refusals.of_process(self.pid, self._ending, body[1:].decode(errors="replace"))
            if self._gpus or self._ending is not None or len(self._early) > _MOST_EARLY:
                yield from self._place()

    def finish(self, if_cut_off: str) -> Iterator[AnyRecord]:
        """Once there is no more to hear."""
        yield from self._graphs.take(FOREVER)
        yield from self._losses(if_cut_off)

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
        if self._ending is None:
            yield ActivityLoss(self.pid, None, if_cut_off)
        elif self._ending is Ending.GAVE_WAY:
            yield ActivityLoss(self.pid, None, "Its own profiler took over.")

    def _place(self) -> Iterator[AnyRecord]:
        early, self._early = self._early, []
        for work in (each for body in early for each in messages.work(body)):
            if work.device >= len(self._gpus):
                self._unplaced += len(work.rows)
                continue
            yield work.activities(gpu := self._gpus[work.device], self.pid)
            self._graphs.add(gpu, work.graph_spans())
