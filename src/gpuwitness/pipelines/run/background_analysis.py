"""An analysis that never keeps the job waiting, and cannot disturb it."""

import importlib
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpuwitness.evidence.stream import Frame

if TYPE_CHECKING:
    from gpuwitness.analysis.measure.analysis import Analysis
    from gpuwitness.analysis.summary.bars import Lanes
    from gpuwitness.report import Report
    from gpuwitness.report.bars import Timeline


def _load() -> None:
    for module in ("analysis.summary.build", "views.text"):
        importlib.import_module(f"gpuwitness.{module}")


class BackgroundAnalysis:
    """Importing the analysis takes longer than starting the sources, so it goes on in the background and
    frames queue until it is done. A fault in the analysis is held back until the report is asked for, when
    the job has ended and its capture is safe.
    """

    def __init__(self, wants_timelines: bool = False) -> None:
        self._wants_timelines = wants_timelines
        self._lanes: Lanes | None = None
        self._import = threading.Thread(target=_load)
        self._import.start()
        self._queue: list[Frame] = []
        self._analysis: Analysis | None = None
        self._failure: Exception | None = None

    def feed(self, frame: Frame) -> None:
        if self._failure is None:
            self._queue.append(frame)
            try:
                if not self._import.is_alive():
                    self._catch_up()
            except Exception as failure:
                self._failure = failure

    def wait(self) -> None:
        self._import.join()

    def check_gpus(self, wanted: Sequence[str]) -> None:
        """Raises if one is not there. If there is none at all, the report will say why."""
        devices = self._catch_up().devices
        from gpuwitness.analysis.gpu_selection import select_gpus

        if devices:
            select_gpus(devices.values(), wanted)

    def report(self) -> "Report":
        if self._failure:
            raise self._failure
        analysis = self._catch_up()
        from gpuwitness.analysis.summary.build import build_report

        analysis.finish()
        return self._lanes.conclude() if self._lanes else build_report(analysis)

    @property
    def timelines(self) -> list["Timeline"]:
        """After the report."""
        return self._lanes.timelines if self._lanes else []

    def _catch_up(self) -> "Analysis":
        if self._analysis is None:
            self.wait()
            from gpuwitness.analysis.measure.analysis import Analysis

            self._analysis = Analysis()
            if self._wants_timelines:
                from gpuwitness.analysis.summary.bars import Lanes

                self._lanes = Lanes()
                self._lanes.follow(self._analysis)
        queue, self._queue = self._queue, []
        for frame in queue:
            self._analysis.feed(frame)
        return self._analysis
