"""The remedies for a desktop and for `srun`, on synthetic machines."""

import re
import shlex

import pytest
from msgspec.structs import asdict, replace

from fakes.driver import Task
from fakes.synthetic import JOB_LISTED, OTHER, START_NS, frames, recording, visited_by
from fakes.wsl.machine import BLIP, Machine, Program, bursts, job
from gpuwitness.cli._options import rules_from
from gpuwitness.cli.run import command
from gpuwitness.evidence.job import Job
from gpuwitness.pipelines.run.rules_file import read_rules
from tests.support.recordings import changed, report_of


def linux(name, kind="graphics", length_ms=1):
    """A program that opens a window while the job runs."""
    played = recording(visited_by(OTHER, length_ms=length_ms), [JOB_LISTED, (OTHER, kind, 900, None)])
    return frames(played, {OTHER: lambda _: Task(1, START_NS, name=name.encode())})


def windows(*programs):
    return list(Machine([job(), *programs]).frames())


def chat(name, share=0.01, **more):
    return Program(name, "windows", work=bursts(-0.5, 3, share / 30, 1 / 30), **more)


def advice(stream):
    return next((note for note in report_of(stream).notes if note.code == "desktop"), None)


@pytest.mark.parametrize(
    ("scene", "options"),
    [
        (lambda: linux("slack"), "--display slack"),
        (lambda: linux("Web Content", length_ms=170), "--display 'Web Content' --display-budget 20"),
        (lambda: linux("Xorg", length_ms=120), "--display-budget 15"),
        (
            lambda: windows(chat("Slack"), chat("NVIDIA Overlay"), chat("vlc", engine="VideoDecode")),
            "--display 'nvidia overlay.exe' --display slack.exe --display vlc.exe",
        ),
    ],
)
def test_the_line_and_the_file_that_are_offered_make_the_run_exclusive(scene, options, tmp_path):
    note = advice(stream := scene())
    assert (report_of(stream).verdict, note.remedy) == ("contended", options)
    typed = rules_from(command.make_context("run", shlex.split(options)).params)
    (file := tmp_path / "config.toml").write_text(
        re.search("set (.*) in ~", note.message)[1].replace(" and ", "\n")
    )
    for rules in (typed, read_rules(file)):
        assert report_of(stream, **asdict(rules)).verdict == "exclusive"


@pytest.mark.parametrize(
    "scene",
    [
        lambda: linux("ollama", "compute"),
        lambda: linux("python3.12"),
        lambda: linux("game", length_ms=900),
        lambda: windows(chat("python")),
        lambda: windows(chat("vlc"), Program("train", "elsewhere", 1, 2, BLIP)),
    ],
)
def test_nothing_is_offered_where_it_is_not_just_the_desktop(scene):
    assert (report_of(stream := scene()).verdict, advice(stream)) == ("contended", None)


@pytest.mark.parametrize(("program", "fits"), [("/usr/bin/srun", True), ("python", False)])
def test_for_srun_the_remedy_is_to_go_inside(program, fits):
    stream = changed(frames(recording([], [])), Job, lambda job: replace(job, command=(program, "train")))
    (reason,) = report_of(stream).reasons
    assert ("srun [OPTION]... gpuwitness run" in reason.remedy, "--container" in reason.remedy) == (
        fits,
        not fits,
    )
