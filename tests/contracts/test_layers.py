"""Data flows one way, from sources through evidence and analysis to views. So must the imports."""

import ast
import subprocess
import sys
from functools import cache

import pytest

from fakes import paths

PACKAGE = paths.ROOT / "src" / "gpuwitness"
FLOW = [
    *("__version__", "errors", "units", "files", "intervals", "evidence", "report"),
    *("sources", "storage", "probe", "analysis", "pipelines", "doctor", "views"),
    *("api", "cli", "__init__", "__main__", "pytest_plugin"),
]
"""Every package and top-level module. Each may import only those before it, so there can be no cycle."""
STAGES = [
    "timing",
    "medians",
    "measure",
    "gpu_selection",
    "identity",
    "verdict",
    "summary",
    "calls",
    "comparison",
]
"""The same within the analysis."""
BASICS = {"__version__", "errors", "units", "intervals"}
MAY_IMPORT = {
    "evidence": set(),
    "report": {"evidence"},
    "sources": {"evidence", "files"},
    "storage": {"evidence", "files"},
    "analysis": {"evidence", "report"},
    "views": {"evidence", "report", "storage", "analysis", "pipelines", "doctor"},
}
"""These must know less than all that lies before them."""
OUTSIDE_WORLD = {
    "os",
    "sys",
    "time",
    "ctypes",
    "subprocess",
    "socket",
    "sqlite3",
    "pathlib",
    "click",
    "pynvml",
}


@cache
def imports_of(layer):
    """Also those inside functions, and those for type checkers."""
    found = []
    for path in [*(PACKAGE / layer).rglob("*.py"), *PACKAGE.glob(f"{layer}.py")]:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found += (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import, which these tests do not follow"
                found += ([*node.module.split("."), alias.name] for alias in node.names)
    return found


def ours(layer):
    names = (name for name in imports_of(layer) if name[0] == "gpuwitness")
    return {name[1] if name[1:] else "__init__" for name in names} - {layer}


def test_every_package_and_module_has_its_place_in_the_flow():
    found = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert sorted(FLOW) == sorted({*found, "__version__"})


@pytest.mark.parametrize("layer", FLOW)
def test_layer_imports_only_what_lies_before_it(layer):
    assert ours(layer) <= set(FLOW[: FLOW.index(layer)])


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_layer_knows_no_more_than_its_job_needs(layer):
    assert ours(layer) <= MAY_IMPORT[layer] | BASICS


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_of_the_analysis_imports_only_those_before_it(stage):
    used = {name[2] for name in imports_of(f"analysis/{stage}") if name[:2] == ["gpuwitness", "analysis"]}
    assert used <= set(STAGES[: STAGES.index(stage) + 1])


def test_analysis_is_pure():
    assert {name[0] for name in imports_of("analysis")}.isdisjoint(OUTSIDE_WORLD)


def test_run_starts_its_job_without_the_heavy_libraries():
    script = "import sys, gpuwitness.cli, gpuwitness.cli.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    heavy = {"numpy", "pynvml", "rich", "jinja2", "perfetto", "prometheus_client"}
    assert heavy.isdisjoint(loaded.split())


def test_every_class_says_what_it_is():
    trees = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
    classes = (
        (path, node) for path in trees for node in ast.walk(trees[path]) if isinstance(node, ast.ClassDef)
    )
    assert [(path.name, node.name) for path, node in classes if not ast.get_docstring(node)] == []
