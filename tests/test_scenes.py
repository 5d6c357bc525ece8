"""The verdict against the known truth of random synthetic scenes.

`python -m tests.test_scenes 20000` tries that many, counts the verdicts, and names the seeds that went wrong.
"""

import sys
from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from gpuwitness.evidence.job import Job
from tests.recordings import codes, report_of
from tests.scenes import LONG_AGO, Scene, before
from tests.test_verdict_rules import changed
from tests.witness import frames, periods_ms

QUICK_SEEDS = range(200)
LEAST_MS = {"copy": 12, "decode": 12, "allocate": 150}
"""Shorter work is within the budget for copies, or may fall between two video frames or between polls."""


def truth(scene):
    """Spoilt, clean, or neither: a neighbour at the very edge, broken coverage, or an unprovable excuse."""
    on_gpus = {truth_on(scene, gpu) for gpu in range(scene.gpus)}
    if "spoilt" in on_gpus:
        return "spoilt"
    is_clean = on_gpus <= {"clean", "no job"} and scene.is_whole and excuses_can_be_proven(scene)
    is_clean &= not any(c.actor.part == "job" and c.listed < scene.end < c.unlisted for c in scene.contexts)
    return "clean" if is_clean and not is_hidden_by_proc(scene) else "neither"


def truth_on(scene, gpu):
    contexts = [c for c in scene.contexts if c.gpu == gpu and c.actor.part == "job" and c.listed < scene.end]
    work = [t for t in scene.work[gpu] if t.context in contexts and t.end > 0 and t.start < scene.end]
    if not work:
        return "idle job" if contexts else "no job"

    def neighbour_worked(start, end, is_certain=False):
        end = min(end, scene.end)
        turns = (turn for turn in scene.work[gpu] if turn.context.actor.part == "neighbour")
        transfers = (
            t for t in scene.transfers if t.context.gpu == gpu and t.context.actor.part == "neighbour"
        )
        return any(turn.end > start and turn.start < end for turn in turns) or any(
            min(each.end, end) - max(each.start, start) > LEAST_MS[each.kind] * is_certain
            for each in transfers
        )

    listed, unlisted = min(c.listed for c in contexts), max(c.unlisted for c in contexts)
    gone = before(scene.slow_lists, max(turn.context.destroyed for turn in work))
    if neighbour_worked(0 if listed == LONG_AGO else work[0].start, max(gone, work[-1].end), True):
        return "spoilt"
    return (
        "at an edge" if neighbour_worked(max(listed, 0) - 0.1, unlisted + periods_ms(scene)[0]) else "clean"
    )


def is_hidden(scene, actor):
    return scene.uid not in (0, actor.uid)


def is_hidden_by_proc(scene):
    return scene.has_hidepid and any(a.part == "job" and is_hidden(scene, a) for a in scene.actors)


def excuses_can_be_proven(scene):
    """Pid 0 is excused only if nobody else can be behind it, and a namespace names only its newcomers."""
    parts = {actor.part for actor in scene.actors}
    hidden = {actor.part for actor in scene.actors if is_hidden(scene, actor)}
    if scene.in_namespace:
        return "friend" not in parts
    return hidden.isdisjoint({"display", "friend"}) or (len(hidden) == 1 and not scene.has_hidepid)


@cache
def outcome(seed):
    """The display's share is an estimate, which other tests check."""
    scene = Scene(seed)
    return truth(scene), report_of(frames(scene), allow=("friend",), display_budget_percent=100).verdict


def seeds_with(wanted, seeds=QUICK_SEEDS):
    return [seed for seed in seeds if outcome(seed) == wanted]


def test_spoilt_run_is_never_exclusive():
    assert seeds_with(("spoilt", "exclusive")) == []
    assert len(seeds_with(("spoilt", "contended"))) > 50


@pytest.mark.parametrize("seed", [1235, 10732, 18160, 20971])
def test_spoilt_scenes_that_longer_runs_found(seed):
    assert outcome(seed) in {("spoilt", "contended"), ("spoilt", "unqualified"), ("neither", "unqualified")}


def test_another_users_older_process_in_a_namespace_may_be_what_pid_names():
    stream = changed(frames(Scene(90453)), Job, lambda job: replace(job, roots=(*job.roots, (2, 0))))
    assert codes(report_of(stream)) == {"hidden_job"}


def test_doubt_about_a_gpu_on_which_the_job_was_not_seen_names_it():
    reasons = report_of(frames(Scene(813)), allow=("friend",)).reasons
    assert {(reason.message[:10], "--gpu" in reason.remedy) for reason in reasons} == {("On GPU 1: ", True)}


def test_clean_run_is_never_contended_and_seldom_unqualified():
    assert seeds_with(("clean", "contended")) == []
    assert len(seeds_with(("clean", "exclusive"))) > 4 * len(seeds_with(("clean", "unqualified")))


if __name__ == "__main__":
    all_seeds = range(*map(int, sys.argv[1:]))
    for found, count in sorted(Counter(map(outcome, all_seeds)).items()):
        is_wrong = found in {("spoilt", "exclusive"), ("clean", "contended")}
        print(count, *found, *(seeds_with(found, all_seeds) if is_wrong else ()))
