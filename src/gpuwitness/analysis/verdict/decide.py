"""The one place that gives a verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from gpuwitness.analysis.verdict.facts import GpuFacts, RunFacts
from gpuwitness.analysis.verdict.regions import RegionFacts
from gpuwitness.analysis.verdict.rule import RULES, Rule, Scope
from gpuwitness.analysis.verdict.rules import attribution, contended, coverage, notes
from gpuwitness.intervals import Flags, Interval, Ints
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
    codes: dict[GpuFacts | None, list[str]]
    """Of all the reasons, shown or not: for each GPU that was judged, and under None for the run."""


class RegionDecision(NamedTuple):
    """For each region its verdict and the codes behind it, and the facts of each GPU that has a window."""

    verdicts: list[Verdict]
    codes: list[tuple[str, ...]]
    facts: dict[GpuFacts, RegionFacts]


def decide(run: RunFacts) -> Decision:
    """It covers the GPUs named by --gpu, or else each on which the job was, or may have been unseen."""
    if not (covered := run.named_gpus):
        covered = [gpu for gpu in run.gpus if not run.has_job or gpu.may_have_job]
        covered = [gpu for gpu in covered if not gpu.is_left_to_other_ranks] or covered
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
        codes={
            gpu: [rule.code for rule, _ in findings if rule.effect != "note"]
            for gpu, findings in [(None, of_run), *found.items()]
        },
    )


def decide_regions(whole: Decision, job: Interval, start: Ints, end: Ints) -> RegionDecision:
    """A region is contended only by evidence inside it. Every other finding about the whole run leaves it
    unqualified, unless that is proven to lie outside it.
    """
    facts = {gpu: RegionFacts(gpu, gpu.window, start, end) for gpu in whole.codes if gpu and gpu.window}
    found: dict[str, Flags] = defaultdict(lambda: np.zeros(len(start), bool))
    is_contended, has_window = np.zeros((2, len(start)), bool)
    for each in facts.values():
        has_window |= each.in_window
        for code, flags in each.contention():
            found[code] |= flags
            is_contended |= flags
        for code, flags in each.doubts():
            found[code] |= flags & each.in_window
    for gpu, codes in whole.codes.items():
        for code in dict.fromkeys(codes):
            found[code] |= facts[gpu].reach_of(code) if gpu and gpu in facts else True
    found["no_gpu_work"] |= ~has_window
    found["evidence_missing"] |= (start < job.start_ns) | (end > job.end_ns)
    found["resident_unproven"] &= ~is_contended
    in_order = sorted(found, key=[rule.code for rule in ALL_RULES].index)
    rows = list(zip(*(found[code].tolist() for code in in_order), strict=True))
    worded = {row: tuple(compress(in_order, row)) for row in set(rows)}
    verdicts: list[Verdict] = [
        "contended" if contended else "unqualified" if worded[row] else "exclusive"
        for row, contended in zip(rows, is_contended.tolist(), strict=True)
    ]
    return RegionDecision(verdicts, [worded[row] for row in rows], facts)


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
