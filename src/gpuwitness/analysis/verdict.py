"""The verdict on one GPU.

Contended needs positive evidence of someone else. Exclusive needs positive evidence of the job and no
doubt at all, so every check here can only add a reason, and none takes one away.
"""

import math
import shlex
from collections.abc import Iterator
from functools import cached_property

from gpuwitness.analysis.contention import Contention
from gpuwitness.analysis.copy_rules import COPY_BUDGET_PERCENT, CopyRules
from gpuwitness.analysis.doubts import Doubts
from gpuwitness.analysis.fringe import near_window
from gpuwitness.analysis.proof import Proof
from gpuwitness.analysis.reasons import CONTENDED, reason
from gpuwitness.analysis.roles import Cast
from gpuwitness.analysis.roster import Party
from gpuwitness.analysis.scene import Scene
from gpuwitness.evidence.job import Rules
from gpuwitness.report import Reason, Role, Verdict
from gpuwitness.units import format_duration


def verdict_of(reasons: list[Reason]) -> Verdict:
    if any(each.code in CONTENDED for each in reasons):
        return "contended"
    return "unqualified" if reasons else "exclusive"


class Judge:
    def __init__(self, scene: Scene, rules: Rules) -> None:
        self.scene, self.rules = scene, rules
        self.doubts = Doubts(scene, rules)
        self.cast: Cast = self.doubts.cast
        self.contention = Contention(scene, rules, self.doubts)

    @property
    def may_have_job(self) -> bool:
        """It was seen on this GPU, or it would matter if it had been here unseen."""
        scene, cast = self.scene, self.cast
        return bool(
            cast.window or cast.may_have_nameless_part or scene.lists_host_pids or near_window(scene, cast)
        )

    def role(self, party: Party) -> Role:
        role = self.cast.roles.get(party) or self.cast.role(party)
        return "allowed" if self.contention.is_tolerated and party in self.contention.intruders else role

    def excuse(self, party: Party) -> str | None:
        if self.contention.is_tolerated and party in self.contention.intruders:
            return f"--tolerate {format_duration(self.rules.tolerate_ns).replace(' ', '')}"
        word = self.cast.allowed_by(party)
        return f"--allow {shlex.quote(word)}" if word and self.role(party) == "allowed" else None

    @cached_property
    def reasons(self) -> list[Reason]:
        if self.scene.device.gpu.mig:  # the instances run side by side, so nobody else's work is contention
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
        scene = self.scene
        if self.copy_rules and not self.reasons and (percent := self.copy_rules.bound_percent) is not None:
            yield reason("copies_bounded", percent=math.ceil(100 * percent) / 100, budget=COPY_BUDGET_PERCENT)
        if not scene.job_parties.isdisjoint(scene.matches.groups):
            yield reason("matched_by_count")
        if any(party in scene.clients and scene.clients[party].may_be_ours for party in scene.job_parties):
            yield reason("matched_by_name")
        if self.doubts.evidence == "sampled" and not self.reasons:
            yield reason("sampled_accepted")
