"""The command line. A command's module is imported only when it is wanted, so that `run` starts quickly."""

import atexit
import gc
import importlib.util
import io
import os
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import click

from gpuwitness import __version__
from gpuwitness.cli import _streams
from gpuwitness.cli._output import say
from gpuwitness.errors import NO_MORE_PROCESSES, GpuwitnessError, LaunchError
from gpuwitness.sources.runner import launch
from gpuwitness.views.terminal import printable

OWN_FAILURE = 125
"""`run` hands the low statuses to the job, as `env` does, and for `compare` 1 means slower."""
_LEAST_ADDRESS_SPACE = 140 << 20
"""With less, NumPy's OpenBLAS ends the process as it loads, and no message of ours can follow."""


class _Ended(BaseException):
    """Raised by SIGTERM and SIGHUP, so that drafts and temporary files are removed on the way out."""


class _Commands(click.Group):
    """Each public module of `gpuwitness.cli` has one `command`, and gives it its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        import pkgutil

        return [module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"{__name__}.{cmd_name}"
        if not (cmd_name.isalpha() and importlib.util.find_spec(module)):
            return None
        command: click.Command = importlib.import_module(module).command
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="gpuwitness")
def cli() -> None:
    """Who used the GPU, when, and how sure are we.

    \b
    Examples:
      gpuwitness demo
      gpuwitness run -- python benchmark.py
    """


def main() -> NoReturn:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start a spinning thread for each core
    launch.may_fork = True
    # Imports in the background would hold up each step of a job's start by 5 ms.
    sys.setswitchinterval(0.0002)
    atexit.register(gc.freeze)  # spares the interpreter's last, slow collections
    _streams.guard()
    with suppress(OSError):
        Path("/proc/self/comm").write_text("gpuwitness")  # for ps and killall, whichever script started us
    try:
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _raise_ended)
        status = _status(own_failure=OWN_FAILURE if sys.argv[1:2] in (["run"], ["compare"]) else None)
    except (click.Abort, KeyboardInterrupt):
        _die_of(signal.SIGINT)
    except _Ended as ended:
        _die_of(*ended.args)
    if sys.flags.inspect:  # PYTHONINSPECT would turn an exit into a traceback and a prompt
        _exit_at_once(status)
    sys.exit(status)


def _status(own_failure: int | None) -> int:
    try:
        _check_address_space()
        return cli.main(prog_name="gpuwitness", standalone_mode=False) or 0
    except click.Abort:
        raise
    except click.ClickException as error:
        error.show(usage := io.StringIO())  # it may quote a file's name
        say("\n".join(map(printable, usage.getvalue().rstrip().split("\n"))))
        return own_failure or error.exit_code
    except Exception as error:
        say(f"gpuwitness: {printable(_explanation(error))}")
        return error.status if isinstance(error, LaunchError) else own_failure or 1


def _explanation(error: Exception) -> str:
    if isinstance(error, BlockingIOError) or str(error) == "can't start new thread":
        return NO_MORE_PROCESSES
    if isinstance(error, GpuwitnessError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if os.environ.get("GPUWITNESS_DEBUG"):
        raise error
    hint = "please report it, with the traceback that GPUWITNESS_DEBUG=1 shows"
    return f"internal error ({type(error).__name__}: {error}); {hint}"


def _check_address_space() -> None:
    if 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < _LEAST_ADDRESS_SPACE:
        raise GpuwitnessError(
            "`ulimit -v` leaves gpuwitness too little memory; "
            "to limit only a job, use `gpuwitness run -- prlimit --as=BYTES JOB`"
        )


def _raise_ended(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait
    raise _Ended(number)


def _die_of(number: int) -> NoReturn:
    """A shell ends its loop for a command that died of SIGINT, but not for one that exited with 130."""
    signal.signal(number, signal.SIG_DFL)
    _flush()
    os.kill(os.getpid(), number)
    os._exit(128 + number)  # the init process of a container cannot kill itself


def _exit_at_once(status: int) -> NoReturn:
    _flush()
    os._exit(status)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, GpuwitnessError):
            stream.flush()
