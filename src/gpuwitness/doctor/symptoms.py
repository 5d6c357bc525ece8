"""Finds known error messages in text.

Only the words count. Case, punctuation and line breaks do not, because logs, terminals and forums quote,
escape and wrap a message in every way.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuwitness.doctor.findings import Finding, Fix, Status, finding

_WORD = re.compile(r"\w+", re.ASCII)
_UP_TO_20_WORDS = r"(?:\w+ ){0,20}"


class Symptom(NamedTuple):
    """An error that a tool prints, with its cause and its fix."""

    check: str
    phrases: list[str]
    """Any one of these identifies it. ` ... ` stands for up to 20 other words."""
    message: str
    fix: Fix | None = None
    status: Status = "failed"
    explained_by: tuple[str, ...] = ()
    """Checks that give a more exact cause. It is left out if an earlier symptom has failed one of them."""


def find(symptoms: Iterable[Symptom], text: str, ignoring: Iterable[str] = ()) -> Iterator[Finding]:
    """A finding for each symptom in the text, in the order of `symptoms`."""
    # JSON logs write a line break as \n, and Markdown an underscore as \_.
    words = _words(text.replace("\\n", " ").replace("\\_", "_"))
    for phrase in ignoring:
        words = words.replace(_words(phrase), " ")
    failed: set[str] = set()
    for symptom in symptoms:
        if failed.isdisjoint(symptom.explained_by) and any(_has(words, each) for each in symptom.phrases):
            yield finding(symptom.check, symptom.status, symptom.message, symptom.fix)
            if symptom.status == "failed":
                failed.add(symptom.check)


def _words(text: str) -> str:
    """In lower case, with one space before and after each."""
    return f" {' '.join(_WORD.findall(text.lower()))} "


def _has(words: str, phrase: str) -> bool:
    first, *others = (_words(part) for part in phrase.split(" ... "))
    pattern = _UP_TO_20_WORDS.join([first, *(part.lstrip() for part in others)])
    return first in words and re.search(pattern, words) is not None
