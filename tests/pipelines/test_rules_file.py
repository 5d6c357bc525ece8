"""Rules in a `pyproject.toml`, or in the user's own file."""

import os

import pytest

import gpuwitness
from fakes import live
from gpuwitness.errors import GpuwitnessError
from gpuwitness.evidence.job import Rules
from gpuwitness.pipelines.run.rules_file import find_rules, read_rules
from tests.cli.test_run import run  # noqa: F401

ALL = """gpu = [1, "GPU-7"]
allow = ["ollama"]
display = ["slack"]
display-budget = 15
tolerate = "2ms"
strict = true
accept = "sampled"
"""


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def write(name, text, encoding="utf-8"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding)
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("name", "heading"),
    [
        ("pyproject.toml", "[tool.gpuwitness]\n"),
        ("gpuwitness/config.toml", ""),
        ("gpuwitness/config.toml", "[tool.gpuwitness]\n"),
    ],
)
def test_every_rule_can_be_kept(write, name, heading, encoding):
    path = write(name, heading + ALL, encoding)
    assert find_rules() == Rules(
        ("1", "GPU-7"), ("ollama",), ("slack",), 15, 2_000_000, True, True, str(path)
    )


def test_the_nearest_project_with_rules_comes_before_the_user(write, tmp_path):
    assert find_rules() == Rules()
    write("gpuwitness/config.toml", 'allow = ["own"]')
    write("a/pyproject.toml", '[tool.gpuwitness]\nallow = ["project"]')
    write("a/b/pyproject.toml", '[project]\ndependencies = ["gpuwitness"]')
    write("a/b/c/pyproject.toml", "not [ toml")
    assert (find_rules(tmp_path / "a/b/c").allow, find_rules().allow) == (("project",), ("own",))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("mode", [0o1777, 0o777])
def test_someone_elses_file_in_a_public_folder_is_passed_over(write, tmp_path, mode):
    os.chown(write("pyproject.toml", "[tool.gpuwitness]\nstrict = true"), 65534, 65534)
    assert find_rules().strict
    tmp_path.chmod(mode)
    assert find_rules() == Rules()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (
            "display_budget = 5",
            "display_budget is not a rule; the keys are gpu, allow, display, display-budget",
        ),
        ('allow = "ollama"', "Expected `array`, got `str` - at `allow`"),
        ('allow = ["4242"]', "give a name"),
        ("display-budget = 101", "<= 100"),
        ("display-budget = nan", "display-budget"),
        ('tolerate = "soon"', "'soon' is not a duration"),
        ("tolerate = 5", "at `tolerate`"),
        ('strict = "no"', "Expected `bool`"),
        ('accept = "all"', "at `accept`"),
        ("display = [slack]", "not valid TOML.*line 1"),
        ("strict = true\n[tool.gpuwitness]", "move strict under"),
        ("tool.gpuwitness = 3", "Expected `object`"),
        ("[gpuwitness]\nstrict = true", "gpuwitness is not a rule"),
    ],
)
def test_a_wrong_key_or_value_is_an_error_that_names_the_file(write, text, says):
    with pytest.raises(GpuwitnessError, match=rf"rules\.toml.*{says}"):
        read_rules(write("rules.toml", text))


def test_utf_16_is_refused_and_not_passed_over(write):
    write("pyproject.toml", "[tool.gpuwitness]\nstrict = true", "utf-16")
    with pytest.raises(GpuwitnessError, match="not UTF-8"):
        find_rules()


def test_run_adds_its_options_to_the_file_and_names_that(run, write):  # noqa: F811
    path = write("pyproject.toml", '[tool.gpuwitness]\nallow = ["a"]\ndisplay-budget = 20')
    rules = run("--allow=b", "--display-budget=5", "true").report["job"]["rules"]
    assert (rules["allow"], rules["display_budget_percent"], rules["file"]) == (["a", "b"], 5, str(path))
    assert run("--config", os.devnull, "true").report["job"]["rules"]["file"] is None
    path.write_text("[tool.gpuwitness]\nalow = []")
    result = run("echo", "ran")
    assert (result.returncode, result.stdout, "alow is not a rule" in result.stderr) == (125, "", True)


def test_watch_reads_the_file_unless_it_is_given_rules(write, tmp_path, monkeypatch):
    write("pyproject.toml", '[tool.gpuwitness]\nallow = ["a"]')
    for name, value in live.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    live.install(monkeypatch.setattr)
    with gpuwitness.watch() as kept, gpuwitness.watch(rules=Rules()) as given:
        pass
    assert (kept.report.job.rules.allow, given.report.job.rules) == (("a",), Rules())
