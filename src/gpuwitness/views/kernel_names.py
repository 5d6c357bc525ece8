"""Shortens C++ kernel names, which run to thousands of characters, so that what differs stays."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from operator import eq

from gpuwitness.views.terminal import printable, shorten

_NOISE = re.compile(
    r"^void |\(anonymous namespace\)::|::\{lambda\([^{}]*\)#\d+\}|::operator\(\)(\(\) const)?"
)
_PARENTHESES = re.compile(r"\([^()]*\)")
_NAMESPACE = re.compile(r"\w+::")
_OPERATION = re.compile("functor|kernel", re.IGNORECASE)
_HEAD = 14
"""So much of a name's start always stays."""


def short_names(names: Sequence[str | None], width: int) -> list[str]:
    """Give all of a table's names together."""
    whole = [printable(name or "(unnamed)") for name in names]
    plain = [_plain(name) for name in whole]
    uses = Counter(word for name in plain for word in set(_arguments(name)))
    brief = [name if len(name) <= width else _rarest_first(name, uses) for name in plain]
    brief = [name if brief.count(name) == 1 else full for name, full in zip(brief, whole, strict=True)]
    return [_cut(name, brief, width) for name in brief]


def _plain(name: str) -> str:
    """Without namespaces and parameters. A name that is not C++ stays as it is."""
    if not (name.endswith(")") and re.search(r"[\w>]\(", name)) and "<" not in name:
        return name
    name, count = _NOISE.sub("", name), 1
    while count:
        name, count = _PARENTHESES.subn("", name)
    return _NAMESPACE.sub("", name).replace(" >", ">")


def _arguments(name: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w+", name.partition("<")[2])))


def _rarest_first(name: str, uses: Counter[str]) -> str:
    """Each word of the template's arguments once: first those that name an operation, and numbers last."""
    words = sorted(
        _arguments(name), key=lambda w: (w[0].isdigit(), not _OPERATION.search(w), uses[w], w.islower())
    )
    return f"{name.partition('<')[0]}<{', '.join(words)}>" if words else name


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    return sum(takewhile(bool, map(eq, one, other)))


def _cut(name: str, names: Sequence[str], width: int) -> str:
    """If it would end before the word in which it differs from another, its middle goes too."""
    shared = max((_shared(name, other) for other in names if other != name), default=0)
    before, after = re.search(r"[^\W_]*$", name[:shared]), re.match(r"[^\W_]*", name[shared:])
    start, end = before.start() if before else shared, shared + (after.end() if after else 0)
    if len(name) <= width or end < width or start <= _HEAD:
        return shorten(name, width)
    head = max(_HEAD, width - (end - start) - 3)
    return shorten(f"{name[: min(head, start - 2)]}…{name[start - 1 :]}", width)
