"""The README, the pages in `docs/` and `--help` keep up with each other and with the commands."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner

from fakes import paths
from gpuwitness.cli import cli
from gpuwitness.report.notes import NOTES

ROOT = paths.ROOT
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FOR_MAINTAINERS = [ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *(ROOT / "src").rglob("*.md")]
COMMANDS = {name: cli.get_command(None, name) for name in cli.list_commands(None)}
_FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
_CALL = re.compile(rf"(?:^|[|$] |sudo |srun |dev )\s*gpuwitness ((?:{'|'.join(COMMANDS)})\b.*)", re.MULTILINE)


def prose(page):
    return _FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The relative ones, as (file, anchor)."""
    for target in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def examples(text):
    """The arguments of each call, up to a pipe or a remark."""
    return [shlex.split(re.split(r" \| |  ", call)[0]) for call in _CALL.findall(text)]


def parse(name, *arguments):
    """Raises for an option or a value that the command does not take."""
    COMMANDS[name].make_context(name, list(arguments))


@pytest.fixture(autouse=True)
def _under_a_launcher(monkeypatch):
    monkeypatch.setenv("RANK", "0")


@pytest.mark.parametrize("page", [*PAGES, *FOR_MAINTAINERS], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert not [file for file, _ in links(page) if not file.exists()]
    assert not [(file, anchor) for file, anchor in links(page) if anchor and anchor not in anchors(file)]


def test_each_page_is_linked_from_the_readme():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}


def test_the_commands_take_the_examples_of_the_pages():
    pages = [page for page in PAGES if page.name != "architecture.md"]  # its blocks are drawings
    blocks = [block for page in pages for block in _FENCED.findall(page.read_text(encoding="utf-8"))]
    calls = examples("\n".join(blocks))
    assert {call[0] for call in calls} == set(COMMANDS)
    for call in calls:
        parse(*call)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_the_commands_take(name):
    calls = examples(COMMANDS[name].help.partition("Examples:")[2])
    assert name in [call[0] for call in calls]
    for call in calls:
        parse(*call)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_mentions_each_option(name):
    words = set(re.findall(r"-[\w-]+", " ".join(page.read_text(encoding="utf-8") for page in PAGES)))
    options = [each.opts for each in COMMANDS[name].params if isinstance(each, click.Option)]
    assert not [spellings for spellings in options if words.isdisjoint(spellings)]


def test_the_list_of_commands_cuts_no_summary_short():
    listed = CliRunner().invoke(cli, ["--help"], terminal_width=78).output.split("Commands:")[1]
    assert "..." not in listed


def test_the_readme_shows_what_the_demo_prints():
    shown = _FENCED.search(PAGES[0].read_text(encoding="utf-8"))[0].strip("`\n").splitlines()
    printed = CliRunner().invoke(cli, ["demo", "--replay"], env={"COLUMNS": "110"}).output.splitlines()
    assert len(shown) > 3 and not [line for line in shown if line not in printed]


def test_the_manual_has_each_note_about_files_and_profilers():
    assert [code for code in NOTES if f"`{code}`" not in prose(ROOT / "docs" / "verdicts.md")] == []
