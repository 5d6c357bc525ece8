"""Gathers every test's outcome, prints the summary and saves the timings."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import pytest

from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import Kind, Output, begins_with, output_path
from gpuwitness.pytest_plugin.outcome import Outcome
from gpuwitness.report.timing import SavedTimings, Timing
from gpuwitness.units import plural
from gpuwitness.views.terminal import printable
from gpuwitness.views.timing import render

_TIMINGS = Kind("a file of timings", begins_with(rb'\s*\{\s*"gpuwitness_timings"'))
_WORKERS = (
    "xdist's workers are other processes to each other: tests that use one GPU at the same time are "
    "contended. Use -n 0, or give each worker a GPU of its own."
)
_MOST_TESTS = 20


class Summary:
    """The hooks of the process that reports."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._outcomes = config, dict[str, Outcome]()
        self._output: Output | None = None
        self._saved: str | None = None
        if (name := config.option.gpuwitness_save) is not None:
            try:
                self._output = Output(output_path(name), _TIMINGS)
            except (GpuwitnessError, ValueError) as error:
                raise pytest.UsageError(f"--gpuwitness-save: {error}") from None
            config.add_cleanup(self._output.close)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if outcome := Outcome.on(report):
            self._outcomes[report.nodeid] = outcome

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._output:
            return
        path = self._output.path
        if not (timings := self._timings) or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self._saved = (
                f"{path} was not written: {'the run was interrupted' if timings else 'there are no timings'}."
            )
            return
        try:
            self._output.write(msgspec.json.encode(SavedTimings(1, timings)) + b"\n")
            self._saved = f"Saved {plural(len(timings), 'timing')} to {path}."
        except GpuwitnessError as error:
            self._saved, session.exitstatus = (
                f"Error: {error}",
                session.exitstatus or pytest.ExitCode.USAGE_ERROR,
            )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("gpuwitness")
        for line in self._lines():
            terminalreporter.line(printable(line))

    @property
    def _timings(self) -> list[Timing]:
        return [timing for _, outcome in sorted(self._outcomes.items()) for timing in outcome.timings]

    def _lines(self) -> Iterator[str]:
        for timing in self._timings:
            yield from (*render(timing).splitlines(), "")
        doubted = [(test, o) for test, o in self._outcomes.items() if o.word in ("contended", "unqualified")]
        doubted.sort(key=lambda each: each[1].word != "contended")
        shown = doubted if self._config.option.verbose > 0 else doubted[:_MOST_TESTS]
        yield from (f"{str(outcome.word).upper()} {test}: {outcome.why}" for test, outcome in shown)
        if more := len(doubted) - len(shown):
            yield f"and {more:,} more, which -v lists"
        remedies = {reason.code: reason.remedy for _, outcome in shown for reason in outcome.reasons}
        if any("--allow" in remedy for remedy in remedies.values()):
            yield "To excuse a process, use --gpuwitness-allow PID_OR_NAME."
        if self._config.pluginmanager.has_plugin("dsession"):
            yield _WORKERS
        counts = Counter(outcome.word for outcome in self._outcomes.values() if outcome.word)
        reruns = sum(outcome.runs - 1 for outcome in self._outcomes.values())
        totals = [f"{count:,} {word}" for word, count in sorted(counts.items())]
        yield ", ".join(totals + [plural(reruns, "rerun")] * bool(reruns)) or "No test was watched."
        yield from [self._saved] if self._saved else ()
