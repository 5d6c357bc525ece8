"""The container file and the DaemonSet keep up with the command line and the checkout."""

import json
import re

import pytest

from fakes import paths
from gpuwitness import __version__
from gpuwitness.cli.serve import command as serve
from gpuwitness.report.accounts import workload_of

CONTAINERFILE = (paths.ROOT / "deploy/container/Containerfile").read_text()
DAEMONSET = (paths.ROOT / "deploy/kubernetes/daemonset.yaml").read_text()


def value(key, text):
    (found,) = re.findall(rf"^ *{key} (.*)", text, re.MULTILINE)
    return json.loads(found)


@pytest.mark.parametrize(
    ("text", "line", "port"),
    [(CONTAINERFILE, "CMD", "EXPOSE"), (DAEMONSET, "args:", "containerPort:")],
    ids=["container", "daemonset"],
)
def test_serve_takes_the_command_line_and_listens_on_the_declared_port(text, line, port):
    name, *arguments = value(line, text)
    options = serve.make_context(name, arguments).params
    assert (name, options["host"], options["port"]) == (serve.name, "0.0.0.0", value(port, text))


def test_the_image_is_made_of_files_that_exist_and_has_our_version():
    copied = [
        name for line in re.findall(r"^COPY (.*)", CONTAINERFILE, re.MULTILINE) for name in line.split()[:-1]
    ]
    assert "src" in copied and not [name for name in copied if not (paths.ROOT / name).exists()]
    assert f"/gpuwitness:{__version__}\n" in DAEMONSET


def test_a_pod_is_recognised_from_the_cgroup_namespace_of_another():
    """The path is synthetic. From inside a namespace, the kernel gives it relative to the reader's cgroup."""
    pod, container = "0b1c2d3e-0000-4000-8000-0123456789ab", "ab" * 32
    path = f"/../../kubepods-burstable-pod{pod.replace('-', '_')}.slice/cri-containerd-{container}.scope"
    assert workload_of([path])[:2] == (container, pod)
