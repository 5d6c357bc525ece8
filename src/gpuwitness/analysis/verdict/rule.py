"""What a rule is."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from gpuwitness.report import Reason

Found = Iterable[Mapping[str, object]]
"""What a rule gives: for each case that it finds, the values for its message and remedy."""
Effect = Literal["contended", "unqualified", "note"]
Scope = Literal["job", "gpu", "run"]
"""A GPU on which a job is judged; any GPU, with or without a job; or the whole run, given as `RunFacts`."""

WAIT = "Use --wait or --retry to get a quiet GPU"
AGAIN = "Run the job again."
HOST_PIDS = "share the host's pids (docker run --pid=host)"


@dataclass(frozen=True)
class Rule:
    """A check with its stable code and its words. The check's docstring goes into the manual."""

    code: str
    effect: Effect
    message: str
    remedy: str
    check: Callable[[Any], Found]
    scope: Scope
    hidden_by: tuple[str, ...]
    """Codes or effects that say the same or worse. They shorten what is printed, and change no verdict."""

    def reason(self, details: Mapping[str, object]) -> Reason:
        return Reason(self.code, self.message.format_map(details), self.remedy.format_map(details))

    def also(self, scope: Scope) -> Callable[[Callable[[Any], Found]], None]:
        """Adds a second check with the same code and words."""
        return lambda check: RULES.append(replace(self, check=check, scope=scope))


RULES: list[Rule] = []


def _rule(
    effect: Effect, message: str, remedy: str, scope: Scope = "job", hidden_by: tuple[str, ...] = ()
) -> Callable[[Callable[[Any], Found]], Rule]:
    """The function's name is the code."""

    def register(check: Callable[[Any], Found]) -> Rule:
        RULES.append(Rule(check.__name__, effect, message, remedy, check, scope, hidden_by))
        return RULES[-1]

    return register


contended = partial(_rule, "contended")
unqualified = partial(_rule, "unqualified")
note = partial(_rule, "note")


def when(is_found: object, **details: object) -> Found:
    return [details] if is_found else []
