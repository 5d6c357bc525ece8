"""What the verdict needs of every rule, and the manual's tables of codes, which are made from the rules.

Run this module to bring those tables up to date.
"""

import pkgutil
from typing import get_args

from fakes import paths
from gpuwitness.analysis.verdict import rules
from gpuwitness.analysis.verdict.decide import ALL_RULES
from gpuwitness.analysis.verdict.rule import Effect
from gpuwitness.evidence.coverage import GapCode

PAGE = paths.ROOT / "docs" / "verdicts.md"
START, END = "<!-- generated from the rules -->\n", "<!-- end -->\n"


def page():
    """As it should be. A second check of the same code has no row of its own."""
    first = {rule.code: rule for rule in reversed(ALL_RULES)}
    lines = []
    for effect in get_args(Effect):
        lines += [f"| {effect} | means |", "|---|---|"]
        of_effect = (rule for rule in ALL_RULES if rule.effect == effect and first[rule.code] is rule)
        lines += [*(f"| `{rule.code}` | {rule.check.__doc__} |" for rule in of_effect), ""]
    before, _, rest = PAGE.read_text("utf-8").partition(START)
    return before + START + "".join(f"\n{line}" for line in lines) + "\n" + END + rest.partition(END)[2]


def test_the_manual_has_the_codes_of_the_rules():
    assert PAGE.read_text("utf-8") == page(), f"Run ./dev python -m {__name__}"


def test_the_rules_of_every_module_are_run():
    modules = {f"{rules.__name__}.{each.name}" for each in pkgutil.iter_modules(rules.__path__)}
    assert modules == {rule.check.__module__ for rule in ALL_RULES}


def test_every_kind_of_gap_has_a_rule():
    assert set(get_args(GapCode)) <= {rule.code for rule in ALL_RULES if rule.effect == "unqualified"}


def test_a_rule_is_hidden_only_by_codes_and_effects_that_exist():
    words = {*get_args(Effect), *(rule.code for rule in ALL_RULES)}
    assert {word for rule in ALL_RULES for word in rule.hidden_by} <= words


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
