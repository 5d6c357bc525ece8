"""Watches each test's call, and reruns, skips or fails a disturbed one. Under xdist it is in each worker."""

from collections.abc import Generator
from typing import Any

import pytest
from _pytest.runner import runtestprotocol
from msgspec.structs import replace

import gpuwitness
from gpuwitness.errors import GpuwitnessError
from gpuwitness.pipelines.run.rules_file import find_rules
from gpuwitness.pytest_plugin import TIMINGS
from gpuwitness.pytest_plugin.outcome import Outcome
from gpuwitness.report import Reason

_OUTCOME, _RUNS = pytest.StashKey[Outcome](), pytest.StashKey[int]()


class Judge:
    """The hooks around each test."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._options = config, config.option
        try:
            kept = find_rules(config.rootpath)
        except GpuwitnessError as error:
            raise pytest.UsageError(f"gpuwitness: {error}") from None
        self._rules = replace(kept, allow=(*kept.allow, *config.option.gpuwitness_allow))
        if config.option.gpuwitness_reruns < 0:
            raise pytest.UsageError("--gpuwitness-reruns must be 0 or more")

    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Each run has new function fixtures, and only the last is reported."""
        if not self._options.gpuwitness_reruns:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        properties, last = list(item.user_properties), self._options.gpuwitness_reruns + 1
        for run in range(1, last + 1):
            item.stash[_RUNS], item.stash[_OUTCOME] = run, Outcome()
            item.user_properties[:] = properties
            reports = runtestprotocol(item, log=False, nextitem=nextitem)
            if run == last or reports[-1].failed or not self._is_disturbed(item):
                break
            self._drop_benchmark(item)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        item.stash[_OUTCOME] = Outcome()
        if item.get_closest_marker("no_gpuwitness"):
            yield
            return
        watch = gpuwitness.watch(rules=self._rules)
        try:
            watch.__enter__()
        except Exception as error:  # a fixture may have replaced what the observer needs
            item.stash[_OUTCOME] = _unobserved(error)
            yield
            return
        yield
        try:
            watch.__exit__()
            item.stash[_OUTCOME] = Outcome.of(watch.report)
        except Exception as error:
            item.stash[_OUTCOME] = _unobserved(error)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        if report.when != "call" or (outcome := item.stash.get(_OUTCOME, None)) is None:
            return
        if report.skipped:  # by itself, or as an expected failure
            outcome = item.stash[_OUTCOME] = Outcome()
        outcome.runs, outcome.timings = item.stash.get(_RUNS, 1), item.stash.get(TIMINGS, [])
        outcome.put_on(report)
        item.user_properties += (properties := _properties(outcome))
        report.user_properties += properties
        for benchmark in self._benchmarks(item):
            benchmark.extra_info["gpuwitness_verdict"] = outcome.word
        if self._is_disturbed(item):
            self._change_result(item, report, f"gpuwitness: {outcome.verdict}. {outcome.why}")

    def _is_disturbed(self, item: pytest.Item) -> bool:
        """`gpu_bench` leaves out the disturbed calls by itself, so a test whose timings are known is not."""
        outcome = item.stash[_OUTCOME]
        if outcome.timings and all(timing.median_ns is not None for timing in outcome.timings):
            return False
        if self._options.gpuwitness_unqualified:
            return outcome.verdict in ("contended", "unqualified") and outcome.used_gpu is not False
        return outcome.verdict == "contended" and outcome.used_gpu is True

    def _change_result(self, item: pytest.Item, report: pytest.TestReport, message: str) -> None:
        choice = self._options.gpuwitness_disturbed
        if choice == "skip":
            message += " It had failed." * report.failed
            report.outcome, report.longrepr = (
                "skipped",
                (str(item.path), (item.location[1] or 0) + 1, message),
            )
            self._drop_benchmark(item)
        elif choice == "fail" and report.passed:
            report.outcome, report.longrepr = "failed", message
            vars(report).pop("wasxfail", None)  # or pytest would not count the failure
        else:
            report.sections.append(("gpuwitness", message))

    def _benchmarks(self, item: pytest.Item) -> list[Any]:
        """pytest-benchmark's results for this test."""
        return [each for each in self._all_benchmarks if each.fullname == item.nodeid]

    def _drop_benchmark(self, item: pytest.Item) -> None:
        for benchmark in self._benchmarks(item):
            self._all_benchmarks.remove(benchmark)

    @property
    def _all_benchmarks(self) -> list[Any]:
        return getattr(getattr(self._config, "_benchmarksession", None), "benchmarks", [])


def _unobserved(error: Exception) -> Outcome:
    message = f"The test could not be watched: {type(error).__name__}: {error}."
    return Outcome("unqualified", [Reason("source_failed", message, "Mark it with no_gpuwitness.")])


def _properties(outcome: Outcome) -> list[tuple[str, object]]:
    found: dict[str, object] = {}
    if outcome.verdict:
        codes = " ".join(dict.fromkeys(reason.code for reason in outcome.reasons))
        found = {"verdict": outcome.word, "reasons": codes, "runs": outcome.runs}
    found |= {f"median_ns[{t.name}]": t.median_ns for t in outcome.timings if t.median_ns is not None}
    return [(f"gpuwitness_{name}", value) for name, value in found.items()]
