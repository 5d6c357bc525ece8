"""Reads the files of one timeline for one period."""

from collections.abc import Iterator
from typing import IO, NamedTuple

from gpuwitness.analysis.measure.analysis import Analysis
from gpuwitness.pipelines.read.inputs import Inputs, Source
from gpuwitness.pipelines.read.parts import Analysed
from gpuwitness.pipelines.read.period import Moment
from gpuwitness.pipelines.timeline.events import Lane
from gpuwitness.pipelines.timeline.file import Recording
from gpuwitness.pipelines.timeline.lanes import GAPS
from gpuwitness.pipelines.timeline.raw_events import Spool
from gpuwitness.report import CoverageGap, Period
from gpuwitness.storage.history.reader import History
from gpuwitness.storage.profile import Imported
from gpuwitness.units import FOREVER

ALWAYS = Period(-FOREVER, FOREVER)


class File(NamedTuple):
    """One input, with a recording for each of its contiguous parts."""

    name: str
    recordings: list[Recording]
    analysed: Analysed

    def gaps(self) -> Iterator[tuple[Lane, CoverageGap]]:
        """What a history lacks, of all GPUs or of one."""
        for gpu, gap in self.analysed.distinct_gaps():
            with_it = (each for each in self.recordings if gpu is None or gpu in each.analysis.devices)
            yield next(with_it).names.lane(gpu, GAPS), gap


class Files:
    """The first file that has a date says which `period` of Unix time `start` and `end` mean."""

    def __init__(self, inputs: Inputs, spool: IO[bytes], start: Moment | None, end: Moment | None) -> None:
        self.all: list[File] = []
        self.inputs, self.period = inputs, ALWAYS
        self._spool, self._start, self._end = spool, start, end

    def read(self, name: str, source: Source, may_seek: bool) -> None:
        recordings: list[Recording] = []

        def follow(analysis: Analysis, _: int) -> None:
            recordings.append(Recording(name, Spool(self._spool), analysis, isinstance(source, History)))

        analysed = self.inputs.analyse(source, *self._moments(source), follow, may_seek)
        for recording in recordings:
            recording.finish()
        self.all.append(File(name, recordings, analysed))
        if self.period == ALWAYS and (analysed.period or recordings[0].is_dated):
            totals, unix_ns = analysed.parts[0].totals, analysed.parts[0].wall_clock.unix_ns
            period = analysed.period or Period(unix_ns(totals.from_ns), unix_ns(totals.to_ns))
            self.period = Period(
                -FOREVER if self._start is None else max(period.start_ns, -FOREVER),
                FOREVER if self._end is None else min(period.end_ns, FOREVER),
            )

    def _moments(self, source: Source) -> tuple[Moment | None, Moment | None]:
        is_profile = isinstance(source, Imported)
        if self.period == ALWAYS or (isinstance(source, Imported) and not source.is_dated):
            return self._start, self._end
        if is_profile:  # it cannot be entered half way, and may well lie outside another file's period
            return None, None
        start_ns, end_ns = self.period.start_ns, self.period.end_ns
        return None if self._start is None else start_ns, None if self._end is None else end_ns
