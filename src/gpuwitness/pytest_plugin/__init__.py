"""The pytest plugin. See docs/pytest.md. Every pytest run imports this module, so it imports only pytest."""

from collections.abc import Callable
from typing import Any

import pytest

import gpuwitness

TIMINGS = pytest.StashKey[list[Any]]()
"""The results of one test's `gpu_bench`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("gpuwitness", "who else used the GPU during each test").addoption
    option("--gpuwitness", action="store_true", help="Give each test a verdict.")
    option(
        "--gpuwitness-reruns",
        type=int,
        default=0,
        metavar="N",
        help="Run a disturbed test up to N more times.",
    )
    option(
        "--gpuwitness-disturbed",
        choices=("report", "skip", "fail"),
        default="report",
        help="What to do with a test that is still disturbed (default: report).",
    )
    option(
        "--gpuwitness-unqualified",
        action="store_true",
        help="Count a test as disturbed also if we cannot tell.",
    )
    option(
        "--gpuwitness-allow",
        action="append",
        default=[],
        metavar="PID_OR_NAME",
        help="Excuse this process. May be repeated.",
    )
    option("--gpuwitness-save", metavar="FILE", help="With --gpuwitness, save the results of gpu_bench.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_gpuwitness: do not watch the GPU during this test")
    if not config.option.gpuwitness:
        if config.option.gpuwitness_save is not None:
            raise pytest.UsageError("--gpuwitness-save needs --gpuwitness")
        return
    from gpuwitness.pytest_plugin.judge import Judge
    from gpuwitness.pytest_plugin.summary import Summary

    config.pluginmanager.register(Judge(config))
    if not hasattr(config, "workerinput"):  # an xdist worker's reports go to the controller
        config.pluginmanager.register(Summary(config))


@pytest.fixture
def gpu_bench(request: pytest.FixtureRequest) -> Callable[..., Any]:
    """`gpuwitness.bench`, whose results are named after the test, shown in the summary and saved."""
    timings: list[Any] = []
    request.node.stash[TIMINGS] = timings

    def bench(fn: Callable[[], object], *, name: str | None = None, **options: Any) -> Any:
        name = request.node.nodeid if name is None else f"{request.node.nodeid}::{name}"
        taken = {timing.name for timing in timings}
        names = (name, *(f"{name} ({number})" for number in range(2, len(taken) + 2)))
        unique = next(each for each in names if each not in taken)
        timings.append(gpuwitness.bench(fn, name=unique, **options))
        return timings[-1]

    return bench
