"""The verdict on one GPU.

Contended needs positive evidence of someone else. Exclusive needs positive evidence of the job and no
doubt at all, so every check here can only add a reason, and none takes one away.
"""

import math
import shlex
from collections.abc import Iterator
from functools import cached_property

from gpuwitness.analysis.identity.resolver import Resolver
from gpuwitness.analysis.measure.process_table import Owner
from gpuwitness.analysis.verdict.contention import Contention
from gpuwitness.analysis.verdict.copy_rules import COPY_BUDGET_PERCENT, CopyRules
from gpuwitness.analysis.verdict.doubts import Doubts
from gpuwitness.analysis.verdict.proof import Proof
from gpuwitness.analysis.verdict.reasons import CONTENDED, reason
from gpuwitness.analysis.verdict.roles import Cast
from gpuwitness.analysis.verdict.window import near_window
from gpuwitness.evidence.job import Rules
from gpuwitness.report import Reason, Role, Verdict
from gpuwitness.units import format_duration


def verdict_of(reasons: list[Reason]) -> Verdict:
    if any(each.code in CONTENDED for each in reasons):
        return "contended"
    return "unqualified" if reasons else "exclusive"


class Judge:
    def __init__(self, resolver: Resolver, rules: Rules) -> None:
        self.resolver, self.rules = resolver, rules
        self.doubts = Doubts(resolver, rules)
        self.cast: Cast = self.doubts.cast
        self.contention = Contention(resolver, rules, self.doubts)

    @property
    def may_have_job(self) -> bool:
        """It was seen on this GPU, or it would matter if it had been here unseen."""
        resolver, cast = self.resolver, self.cast
        return bool(
            cast.window
            or cast.may_have_nameless_part
            or resolver.lists_host_pids
            or near_window(resolver, cast)
        )

    def role(self, owner: Owner) -> Role:
        role = self.cast.roles.get(owner) or self.cast.role(owner)
        return "allowed" if self.contention.is_tolerated and owner in self.contention.intruders else role

    def excuse(self, owner: Owner) -> str | None:
        if self.contention.is_tolerated and owner in self.contention.intruders:
            return f"--tolerate {format_duration(self.rules.tolerate_ns).replace(' ', '')}"
        word = self.cast.allowed_by(owner)
        return f"--allow {shlex.quote(word)}" if word and self.role(owner) == "allowed" else None

    @cached_property
    def reasons(self) -> list[Reason]:
        if (
            self.resolver.device.gpu.mig
        ):  # the instances run side by side, so nobody else's work is contention
            return [reason("mig")]
        proof = Proof(self.contention)
        reasons = [*self.contention.reasons(), *proof.reasons(), *self.doubts.reasons(), *proof.strictness()]
        reasons += self.copy_rules.reasons() if self.copy_rules else ()
        is_contended = verdict_of(reasons) == "contended"
        return [each for each in reasons if not (is_contended and each.code == "copies_possible")]

    @cached_property
    def copy_rules(self) -> CopyRules | None:
        return self.cast.window and CopyRules(self.contention, self.cast.window)

    def notes(self) -> Iterator[Reason]:
        resolver = self.resolver
        if self.copy_rules and not self.reasons and (percent := self.copy_rules.bound_percent) is not None:
            yield reason("copies_bounded", percent=math.ceil(100 * percent) / 100, budget=COPY_BUDGET_PERCENT)
        if not resolver.job_owners.isdisjoint(resolver.matches.groups):
            yield reason("matched_by_count")
        if any(
            owner in resolver.clients and resolver.clients[owner].may_be_ours for owner in resolver.job_owners
        ):
            yield reason("matched_by_name")
        if self.doubts.evidence == "sampled" and not self.reasons:
            yield reason("sampled_accepted")
