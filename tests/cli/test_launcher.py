"""The installed command keeps the job's settings away from gpuwitness, and hands them to the job."""

import json
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from fakes import live

INSTALLED = Path(sysconfig.get_path("scripts"), "gpuwitness")
SETTINGS = {
    "PYTHONPATH": "{}/modules",
    "PYTHONHOME": "{}/nowhere",
    "PYTHONINSPECT": "1",
    "PYTHONWARNINGS": "error",
}


@pytest.fixture
def launcher(tmp_path):
    """In front of the command line with the synthetic GPU, and beside modules that cannot be imported."""
    (main := tmp_path / "gpuwitness-main").write_text(
        f"#!{sys.executable}\nimport runpy, sys\nsys.path[:0] = {[str(live.ROOT / 'src'), str(live.ROOT)]}\n"
        "sys.argv.insert(1, 'gpuwitness')\nrunpy.run_module('fakes.live', run_name='__main__')"
    )
    main.chmod(0o755)
    (tmp_path / "modules").mkdir()
    for name in ("numpy", "click", "typing"):
        (tmp_path / "modules" / f"{name}.py").write_text("raise ImportError('it is for another Python')")
    return shutil.copy(live.ROOT / "scripts" / "gpuwitness", tmp_path)


def run(line, environment, **options):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 60, **options}
    return subprocess.run(line, env=environment, **options)


@pytest.mark.parametrize("name", SETTINGS)
def test_a_python_setting_reaches_the_job_and_does_not_cost_the_verdict(launcher, tmp_path, name):
    value = SETTINGS[name].format(tmp_path)
    job = ["sh", "-c", f'printf %s "${name}"; unset {name}; exec "$@"', "sh", *live.job()]
    line = [launcher, "run", "--json", tmp_path / "run.json", "--", *job]
    result = run(line, live.environment(tmp_path, **{name: value}), cwd=live.ROOT)
    assert (result.returncode, result.stdout) == (0, value.encode()), result.stderr
    assert json.loads((tmp_path / "run.json").read_text())["verdict"] == "exclusive"


def test_an_install_that_is_only_on_pythonpath_is_found(launcher, tmp_path):
    (tmp_path / "gpuwitness-main").write_text('#!/bin/sh\nprintf %s "$PYTHONPATH"')
    path = f"{tmp_path}/modules:{live.ROOT}/src"
    assert run([launcher], {"PYTHONPATH": path}).stdout == path.encode()


def test_the_job_gets_the_environment_byte_for_byte(launcher, tmp_path):
    odd = {"not.a-name": "two\nlines \udcff", "EMPTY": "", "BASH_FUNC_read%%": "() { exit; }", "IFS": "G"}
    environment = {"PATH": "/usr/bin:/bin", "SYNTHETIC_GPU": str(tmp_path), "SHELLOPTS": "noexec", **odd}
    assert run([launcher, "run", "env", "-0"], environment).stdout == run(["env", "-0"], environment).stdout


@pytest.mark.parametrize("names", ["", "SIGPIPE", "SIGXFSZ SIGCHLD SIGINT SIGHUP SIGTERM SIGQUIT"])
def test_the_job_keeps_the_signals_that_were_ignored(launcher, tmp_path, names):
    def masks(*wrapper):
        def ignore():
            for name in names.split():
                signal.signal(signal.Signals[name], signal.SIG_IGN)

        line = [*wrapper, "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
        result = run(line, live.environment(tmp_path), preexec_fn=ignore)
        return result.returncode, result.stdout

    assert masks(launcher, "run", "--no-fail", "--") == masks()


def test_the_installed_command_works_through_a_link(tmp_path):
    (link := tmp_path / "a link").symlink_to(INSTALLED)
    result = run([link, "demo", "--replay"], {"PYTHONHOME": str(tmp_path)})
    assert result.returncode == 0 and b"CONTENDED" in result.stdout


def test_python_m_puts_the_jobs_modules_last(tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('it is for another Python')")
    line = [sys.executable, "-m", "gpuwitness", "demo", "--replay"]
    assert run(line, {"PYTHONPATH": str(tmp_path), "PYTHONINSPECT": "1"}).returncode == 0
