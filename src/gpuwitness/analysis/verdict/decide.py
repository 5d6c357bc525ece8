"""The one place that gives a verdict."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuwitness.analysis.gpu_selection import select_gpus
from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.analysis.verdict.rule import RULES, Rule, Scope
from gpuwitness.analysis.verdict.rules import attribution, contended, coverage, notes
from gpuwitness.report import Reason, Verdict

_IN_ORDER = [module.__name__ for module in (contended, attribution, coverage, notes)]
ALL_RULES = sorted(RULES, key=lambda rule: _IN_ORDER.index(rule.check.__module__))


class Finding(NamedTuple):
    """One case that a rule has found."""

    rule: Rule
    reason: Reason


class Decision(NamedTuple):
    """The verdicts are None without a job."""

    verdict: Verdict | None
    by_gpu: dict[GpuFacts, Verdict | None]
    """The GPUs that it covers."""
    reasons: list[Reason]
    notes: list[Reason]


def decide(run: RunFacts) -> Decision:
    """It covers the GPUs named by --gpu, or else each on which the job was, or may have been unseen."""
    if run.options.gpus and run.gpus:
        named = select_gpus([gpu.device for gpu in run.gpus], run.options.gpus)
        covered = [gpu for gpu in run.gpus if gpu.device in named]
    else:
        covered = [gpu for gpu in run.gpus if not run.has_job or gpu.may_have_job]
    of_run = _findings(run, "run")
    scopes: tuple[Scope, ...] = ("job", "gpu") if run.has_job else ("gpu",)
    found = {gpu: _findings(gpu, *scopes) for gpu in covered or run.gpus}
    shown = [*_worded(found, is_seen_nowhere=not covered, are_named=bool(run.options.gpus)), *_shown(of_run)]

    def verdict(*findings: Iterable[Finding]) -> Verdict | None:
        effects = (each.rule.effect for part in (of_run, *findings) for each in part)
        return worst(effect for effect in effects if effect != "note") if run.has_job else None

    return Decision(
        verdict(*found.values()),
        {gpu: verdict(found[gpu]) for gpu in covered},
        reasons=list(dict.fromkeys(reason for rule, reason in shown if rule.effect != "note")),
        notes=list(dict.fromkeys(reason for rule, reason in shown if rule.effect == "note")),
    )


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Also the verdict on several files together."""
    return min(verdicts, key=("contended", "unqualified", "exclusive").index, default="exclusive")


def _findings(facts: GpuFacts | RunFacts, *scopes: Scope) -> list[Finding]:
    rules = [rule for rule in ALL_RULES if rule.scope in scopes]
    if "job" in scopes and isinstance(facts, GpuFacts) and facts.is_mig:
        rules = [coverage.mig]  # its instances run side by side, so the other rules do not hold there
    return [Finding(rule, rule.reason(details)) for rule in rules for details in rule.check(facts)]


# The rest only chooses the words.


def _shown(findings: list[Finding]) -> list[Finding]:
    present = {word for rule, _ in findings for word in (rule.code, rule.effect)}
    return [each for each in findings if present.isdisjoint(each.rule.hidden_by)]


def _worded(
    found: dict[GpuFacts, list[Finding]], is_seen_nowhere: bool, are_named: bool
) -> Iterator[Finding]:
    """That the job did no work on a GPU is said once, and not at all of a GPU that is doubted otherwise."""
    shown, no_work = {gpu: _shown(findings) for gpu, findings in found.items()}, attribution.no_gpu_work
    has_kernels = any(rule is attribution.kernels_only for findings in shown.values() for rule, _ in findings)
    if is_seen_nowhere and shown and not has_kernels:
        yield Finding(no_work, no_work.reason({"where": "any GPU"}))
    has_window = any(gpu.window for gpu in shown)
    for gpu, findings in shown.items():
        others = [each for each in findings if each.rule is not no_work]
        if is_seen_nowhere:
            yield from others
        elif has_window and not (gpu.window or are_named):
            yield from (_on_another_gpu(each, gpu.number) for each in others or findings)
        else:
            yield from findings


def _on_another_gpu(finding: Finding, gpu: str) -> Finding:
    rule, reason = finding
    remedy = f"If the job does not use {gpu}, name those that it does with --gpu. {reason.remedy}"
    if rule.effect == "note":
        return finding
    return Finding(rule, Reason(rule.code, f"On {gpu}: {reason.message}", remedy))
