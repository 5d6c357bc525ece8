"""`gpuwitness.run` and `gpuwitness.load`."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from gpuwitness.api.arguments import PathLike, capture_path, checked, given_or_kept, nanoseconds
from gpuwitness.api.printable import for_caller
from gpuwitness.evidence.job import Rules
from gpuwitness.pipelines.read.period import Moment, parse_moment
from gpuwitness.pipelines.read.report import report_of
from gpuwitness.pipelines.run.ranks import find_launch
from gpuwitness.pipelines.run.request import Request
from gpuwitness.pipelines.run.supervisor import supervise
from gpuwitness.report import Report


def run(
    command: Sequence[PathLike],
    *,
    rules: Rules | None = None,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    output: PathLike | None = None,
    arguments: bool = False,
) -> Report:
    """Runs a job as `gpuwitness run` does, and prints nothing. Its exit status is `report.job.status`.

    `timeout` is in seconds, `env` replaces the environment, and `output` keeps the capture.
    `arguments` keeps those of other people's processes in the report.
    """
    if isinstance(command, str | bytes) or not command:
        raise TypeError("command must be a list of a program and its arguments")
    environment = os.environ if env is None else env
    request = Request(
        command=[os.fspath(word) for word in command],
        rules=given_or_kept(rules),
        launch=find_launch(),
        environment={os.fsencode(name): os.fsencode(value) for name, value in environment.items()},
        timeout_ns=None if timeout is None else nanoseconds("timeout", timeout),
        capture=capture_path(output),
    )
    outcome = supervise(request)
    if outcome.was_interrupted:  # the job got the signal, and a loop around this call must stop too
        raise KeyboardInterrupt
    if outcome.error:
        raise outcome.error
    return for_caller(outcome.report, arguments)


def load(
    path: PathLike,
    *,
    start: str | datetime | None = None,
    end: str | datetime | None = None,
    rules: Rules | None = None,
    arguments: bool = False,
) -> Report:
    """The report of a capture, a history, an Nsight Systems file or a PyTorch trace.

    `start` and `end` are as for `--from` and `--to`. `rules` replace those that the job ran under.
    `arguments` keeps those of other people's processes.
    """
    period = _moment(start), _moment(end)
    report = report_of([Path(path)], lambda recorded: checked(rules) if rules else recorded, *period)
    return for_caller(report, arguments)


def _moment(value: str | datetime | None) -> Moment | None:
    return value if value is None or isinstance(value, datetime) else parse_moment(str(value))
