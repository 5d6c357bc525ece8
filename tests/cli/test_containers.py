"""`gpuwitness run` around the synthetic docker of `fakes.docker`."""

import os
import shlex
import signal
import sys
from contextlib import ExitStack

import pytest

from fakes import docker, live
from gpuwitness.pipelines.run.container_command import parse
from gpuwitness.pipelines.run.containers import ContainerRun
from gpuwitness.pipelines.run.request import Request
from tests.cli.test_run import codes, roles, run, start  # noqa: F401

# ruff: noqa: F811

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root asks through sudo")


@pytest.fixture
def run_docker(run, start, tmp_path):
    path = docker.install(tmp_path)
    start([sys.executable, "-m", "fakes.docker", "daemon"])

    def run_docker(line, job):
        (tmp_path / "entrypoint").write_text(shlex.join(job))
        context = "lab" if "lab" in line else "default"
        environment = live.environment(tmp_path, PATH=path, SYNTHETIC_CONTEXT=context)
        return run("--", *line.split(), *([] if "start" in line else job), env=environment)

    return run_docker


@pytest.mark.parametrize(
    "line",
    [
        "sudo docker run --rm image",
        "env -u X DOCKER_CONTEXT=lab docker run image",
        "docker --context lab run image",
        "nerdctl run image",
        "docker --context lab compose run --rm service",
        "env DOCKER_CONTEXT=lab docker start -a box",
        "docker exec -it box",
        "docker compose exec service",
        pytest.param("sudo -u builder docker run image", marks=needs_root),
    ],
)
def test_the_container_is_the_job(run_docker, line):
    result = run_docker(line, live.job(1))
    assert (result.returncode, roles(result)) == (0, ["job"]), result.stderr


def test_exec_is_found_when_its_command_has_become_another(run_docker):
    result = run_docker("docker exec box", ["env", *live.job(1)])
    assert (result.returncode, roles(result)) == (0, ["job"]), result.stderr


@pytest.mark.parametrize("who", ["an old process", "its new child", "another exec"])
def test_with_exec_the_others_in_the_container_are_intruders(run_docker, start, tmp_path, who):
    wait = f"until [ -s {tmp_path}/gpu.log ]; do sleep 0.01; done"
    visit, visit_inside = shlex.join(live.job(0.3)), shlex.join(docker.inside(live.job(0.3)))
    other = start(
        {
            "an old process": docker.inside(["sh", "-c", f"{wait}; exec {visit}"]),
            "its new child": docker.inside(["sh", "-c", f"{wait}; {visit_inside}; :"]),
            "another exec": ["sh", "-c", f"{wait}; {visit_inside}; :"],
        }[who]
    )
    result = run_docker("docker exec box", live.until_visited(tmp_path))
    assert (result.returncode, roles(result), other.wait(30)) == (121, ["job", "other"], 0)


def test_of_two_execs_that_cannot_be_told_apart_neither_is_the_job(run_docker, start, tmp_path):
    job = live.until_visited(tmp_path)
    twin = docker.inside([*job[:2], job[2].replace("< 3", "< 2")])
    start(["sh", "-c", f"until [ -s {tmp_path}/gpu.log ]; do sleep 0.01; done; {shlex.join(twin)}; :"])
    result = run_docker("docker exec box", ["env", *job])
    assert (result.returncode, roles(result)) == (122, ["other", "other"])


def a_second_of_work(tmp_path):
    """A shell command that waits until someone has been on the GPU for a second."""
    return f"until [ -s {tmp_path}/gpu.log ]; do sleep 0.05; done; sleep 1"


@pytest.mark.parametrize(
    ("line", "seconds", "status"), [("exec box", 30, 122), ("run image", 30, 122), ("exec box", 1.5, 0)]
)
def test_what_is_left_in_the_container_gets_a_moment_to_finish(run_docker, tmp_path, line, seconds, status):
    child = shlex.join(docker.inside(live.job(seconds)))
    script = f"{child} >/dev/null 2>&1 & echo $! > {tmp_path}/child; {a_second_of_work(tmp_path)}"
    result = run_docker(f"docker {line}", ["sh", "-c", script])
    if status:
        os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)
    assert (result.returncode, codes(result)) == (status, {"descendant_remains"} if status else set())


@pytest.mark.parametrize("service", ["service", "one-without-an-id"])
def test_a_namesake_in_another_container_is_not_the_job(run_docker, start, tmp_path, service):
    def elsewhere(command):
        return shlex.join(word.replace(docker.ID, "f" * 64) for word in docker.inside(command))

    scripts = {
        "ours": f"exec sh -c 'touch {tmp_path}/up; {a_second_of_work(tmp_path)}'",
        "theirs": f"{elsewhere(live.job(0.5))}; until [ -e {tmp_path}/done ]; do sleep 0.05; done",
    }
    for name, script in scripts.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.sh").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name / "run.sh").chmod(0o755)
    start(
        [
            "sh",
            "-c",
            f"until [ -e {tmp_path}/up ]; do sleep 0.05; done; {elsewhere([f'{tmp_path}/theirs/run.sh'])}; :",
        ]
    )
    result = run_docker(f"docker compose exec {service}", [f"{tmp_path}/ours/run.sh"])
    (tmp_path / "done").touch()
    assert (result.returncode, roles(result)) == (122, ["other"])


def changed(line):
    with ExitStack() as stack:
        words = ContainerRun(Request(line.split()), stack).command
    return " ".join(word.partition("=")[0] + "=OURS" if "gpuwitness" in word else word for word in words)


@pytest.mark.parametrize(
    "line",
    [
        "docker run --cidfile=OURS --rm -it image train --cidfile x",
        "docker run --cidfile=OURS -e --cidfile=x -p80:80 image --cidfile=y",
        "docker -H run --tls container run --cidfile=OURS image",
        "sudo -E -g docker A=1 env - B=2 /usr/bin/podman --root /run run --cidfile=OURS image",
        "nerdctl -n k8s.io --debug run --cidfile=OURS image",
        "docker compose -f run -p=run --dry-run run --label=OURS service",
        "docker-compose run --label=OURS service",
        "docker run --rm -ite A --gpus all --cidfile own image",
        "docker run -v=a:b --cidfile=own image",
        "docker exec box docker run image",
        "docker build -t run .",
        "env python tool.py docker run image",
        "env -S echo docker run image",
        "sudo -u docker run image",
        "sudo -u",
        "docker --context",
        "docker container",
    ],
)
def test_an_option_is_added_only_where_it_belongs(line):
    assert changed(" ".join(word for word in line.split() if "OURS" not in word)) == line


@pytest.mark.parametrize(
    ("line", "options", "arguments"),
    [
        (
            "docker exec -itu root -w/src box ls -l",
            {"-i": "", "-t": "", "-u": "root", "-w": "/src"},
            "box ls -l",
        ),
        ("docker container start box --attach", {"--attach": ""}, "box --attach"),
    ],
)
def test_options_and_arguments(line, options, arguments):
    assert parse(line.split())[-2:] == (options, arguments.split())


def test_an_ordinary_user_never_asks_through_sudo(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert changed("sudo docker compose run service") == "sudo docker compose run service"
