"""`gpuwitness run`."""

import os
import shlex
import signal
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuwitness.cli import _files
from gpuwitness.cli._faults import CommandWithFaults, faults_option
from gpuwitness.cli._options import DURATION, FILE, arguments_option, rule_options, rules_from, top_option
from gpuwitness.cli._output import say, width
from gpuwitness.cli._placeholders import OUTPUT
from gpuwitness.cli._signals import noting_signals
from gpuwitness.errors import GpuwitnessError
from gpuwitness.files import Kind, Output, Owner
from gpuwitness.pipelines.run import inheritance
from gpuwitness.pipelines.run import request as requests
from gpuwitness.pipelines.run.ranks import find_launch
from gpuwitness.pipelines.run.recording import Outcome
from gpuwitness.pipelines.run.rules_file import find_rules, read_rules
from gpuwitness.pipelines.run.supervisor import supervise
from gpuwitness.sources import platforms
from gpuwitness.units import format_duration
from gpuwitness.views.terminal import printable

if TYPE_CHECKING:
    import pwd

    from gpuwitness.report import ProcessReport

VERDICT_STATUS = {"exclusive": 0, "contended": 121, "unqualified": 122}
TIMED_OUT, OWN_FAILURE = 124, 125
_NEEDS_A_JOB = {
    "kernels": "CUPTI cannot be loaded into a process that is already running",
    "timeout": "to stop watching after a time, use --duration",
    "retry": "a process that is already running cannot be started again",
}


@click.command("run", cls=CommandWithFaults, context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", type=OUTPUT, metavar="FILE", help="Keep the capture.")
@click.option("--json", "json_path", type=OUTPUT, metavar="FILE", help="Write the report as JSON.")
@_files.option
@arguments_option
@top_option
@click.option("--timeout", type=DURATION, help="End the job after this long, with status 124.")
@click.option("--wait", is_flag=True, help="Start only when the GPU has been quiet for a second.")
@click.option(
    "--retry",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Run up to N more times, until a run is exclusive.",
)
@click.option("--no-fail", is_flag=True, help="Exit with the job's status, whatever the verdict.")
@click.option("--user", metavar="NAME", help="Run the job as this user, and observe as root.")
@click.option(
    "--pid",
    "pids",
    type=click.IntRange(1),
    multiple=True,
    metavar="PID",
    help="Count this process and its descendants as the job.",
)
@click.option(
    "--container", "containers", multiple=True, metavar="ID|NAME", help="Count this container as the job."
)
@click.option("--cgroup", "cgroups", multiple=True, metavar="PATH", help="Count this cgroup as the job.")
@click.option("--duration", type=DURATION, help="Without a JOB: watch for at most this long.")
@click.option(
    "--kernels", is_flag=True, help="Record the job's kernels and copies, by loading CUPTI into it."
)
@faults_option
@rule_options
@click.option(
    "--config", type=FILE, metavar="FILE", help="Take the rules from this file. /dev/null has none."
)
@click.argument(
    "job",
    nargs=-1,
    type=click.UNPROCESSED,
    metavar="[-- JOB [ARGUMENT]...]",
    shell_complete=click.Path().shell_complete,
)
def command(job: tuple[str, ...], **options: Any) -> int:
    """Run a job and say whether it had the GPU to itself.

    \b
    Exit status:
      0    exclusive        124  timed out
      121  contended        125  gpuwitness itself failed
      122  unqualified      126, 127  the job could not be run, or was not found
    A job that fails gives its own status.

    Without a JOB it watches what --pid, --container or --cgroup name, until those
    pids have ended, --duration is over, or Ctrl-C.

    Rules also come from [tool.gpuwitness] in the nearest pyproject.toml, or else
    from ~/.config/gpuwitness/config.toml. The options are added to them.

    In a FILE, {host}, {rank}, {job} and {pid} are filled in.

    \b
    Examples:
      gpuwitness run -- python benchmark.py
      gpuwitness run --wait --retry 3 -o run.gpuw --json run.json -- ./bench
      gpuwitness run --kernels --faults --html run.html -- python train.py
      gpuwitness run -- docker run --gpus all my-image
      gpuwitness run --pid 4242 --duration 1m
    """
    _check_usage(job, options)
    if len(set(map(os.path.realpath, named := _named(options)))) < len(named):
        raise click.UsageError("two of -o, --json and --html name the same file")
    user = requests.find_user(options["user"]) if options["user"] else None
    with ExitStack() as stack:
        json, html = _open_reports(options, requests.inputs_of(job), requests.owner_of(user), stack)
        request = _request(job, user, options)
        if job:
            outcome = _run_until_exclusive(request, options["wait"], options["retry"], options["top"])
        else:
            outcome = _attach(request, options["wait"], options["duration"], options["top"])
        if not options["arguments"]:
            from gpuwitness.report.arguments import without_others_arguments

            without_others_arguments(outcome.report)
        is_kept = _keep(outcome, request.capture, json, html)
    if signal.SIGINT in outcome.interruptions and outcome.end.status == 128 + signal.SIGINT:
        raise KeyboardInterrupt  # we end as the job did, or a shell's loop around us would go on
    if outcome.end.timed_out:
        return TIMED_OUT
    if outcome.end.status or not is_kept:
        return outcome.end.status or OWN_FAILURE
    return 0 if options["no_fail"] else VERDICT_STATUS[outcome.report.verdict or "unqualified"]


def _check_usage(job: tuple[str, ...], options: dict[str, Any]) -> None:
    if job:
        if options["duration"] is not None:
            raise click.UsageError("--duration is for watching without a JOB; to end a JOB, use --timeout")
        return
    if not (options["pids"] or options["containers"] or options["cgroups"]):
        raise click.UsageError(
            "give a JOB to run after --, or what to watch with --pid, --container or --cgroup"
        )
    if options["duration"] == 0:
        raise click.BadParameter("it must be more than 0", param_hint="--duration")
    for name, why in _NEEDS_A_JOB.items():
        if options[name]:
            raise click.UsageError(f"--{name} needs a JOB to run: {why}")


def _named(options: dict[str, Any]) -> list[Path]:
    return [options[name] for name in ("output", "json_path", "html_path") if options[name]]


def _open_reports(
    options: dict[str, Any], inputs: list[Path], owner: Owner | None, stack: ExitStack
) -> tuple[Output | None, Output | None]:
    """Earlier reports go before the job starts, so that no way of failing leaves their verdict behind."""

    def opened(path: Path | None, kind: Kind) -> Output | None:
        return stack.enter_context(Output(path, kind, inputs, owner)) if path else None

    reports = opened(options["json_path"], _files.REPORT), opened(options["html_path"], _files.PAGE)
    for report in filter(None, reports):
        report.remove_earlier()
    for report in filter(None, reports):
        report.check_room()
    return reports


def _request(
    job: tuple[str, ...], user: "pwd.struct_passwd | None", options: dict[str, Any]
) -> requests.Request:
    request = requests.Request(
        command=job,
        rules=rules_from(
            options, read_rules(options["config"]) if options["config"] else find_rules(user=user)
        ),
        roots=requests.find_roots(options["pids"]),
        scope=requests.find_scope(options["containers"], options["cgroups"]),
        launch=find_launch() if job else None,
        user=user,
        environment=inheritance.environment(),
        timeout_ns=options["timeout"] or None,
        capture=options["output"],
        faults=options["faults"],
        kernels=options["kernels"],
        wants_timelines=bool(options["html_path"]),
    )
    return replace(request, sources=platforms.plan(request.poll_intervals))


def _run_until_exclusive(request: requests.Request, wait: bool, retries: int, top: int) -> Outcome:
    rewind_input: Callable[[], object] = inheritance.input_rewinder() if retries else lambda: None
    for attempt in range(retries + 1):
        if attempt:
            say(f"\ngpuwitness: running the job again, {attempt} of {retries}")
            rewind_input()
        if wait:
            _wait(request)
        _show(outcome := supervise(request), top)
        end = outcome.end
        if outcome.report.verdict == "exclusive" or end.status or end.timed_out or outcome.was_interrupted:
            break
        if not outcome.report.gpus:  # another try would find none either
            break
    return outcome


def _attach(request: requests.Request, wait: bool, duration_ns: int | None, top: int) -> Outcome:
    from gpuwitness.pipelines.run.attach import attach

    if wait:
        _wait(request)
    with noting_signals() as signals:
        how_long = f"for {format_duration(duration_ns)}, or " if duration_ns else ""
        say(f"gpuwitness: watching {how_long}until Ctrl-C")
        _show(outcome := attach(request, duration_ns, signals), top)
    return outcome


def _show(outcome: Outcome, top: int) -> None:
    from gpuwitness.views import text

    say(f"\ngpuwitness: {text.render(outcome.report, width(), top)}")


def _wait(request: requests.Request) -> None:
    from gpuwitness.pipelines.run.wait import wait_until_quiet
    from gpuwitness.views import text

    announced: set[str] = set()

    def announce(rows: list["ProcessReport"]) -> None:
        names = {f"{text.label(row)} (pid {row.pid})" if row.pid else text.label(row) for row in rows}
        if news := sorted(names - announced):
            say(f"gpuwitness: waiting for {', '.join(news)} to leave the GPU alone")
            announced.update(news)

    wait_until_quiet(request, announce)


def _keep(outcome: Outcome, capture: Path | None, json: Output | None, html: Output | None) -> bool:
    """Returns whether everything that was asked for is on disk."""
    errors = [outcome.error] if outcome.error else []
    if json:
        from gpuwitness.views.json import render

        try:
            json.write(render(outcome.report))
        except GpuwitnessError as error:
            errors.append(error)
    if html:
        try:
            _files.write(html, outcome.report, outcome.timelines)
        except GpuwitnessError as error:
            errors.append(error)
    for failure in errors:
        say(f"gpuwitness: {printable(str(failure))}")
    if capture and not outcome.error:
        say(f"\nTo see this again: gpuwitness report {printable(shlex.quote(str(capture)))}")
    return not errors
