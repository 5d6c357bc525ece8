"""The verdict against the known truth of random synthetic scenarios.

Run this module with a number of seeds, or two bounds, to count the verdicts and name the wrong ones.
"""

import sys
from collections import Counter
from functools import cache

import pytest
from msgspec.structs import replace

from fakes.scenario_evidence import frames, periods_ms
from fakes.scenarios import LONG_AGO, Scenario, before
from gpuwitness.evidence.job import Job
from tests.support.recordings import changed, codes, report_of

QUICK_SEEDS = range(200)
LEAST_MS = {"copy": 12, "decode": 12, "allocate": 150}
"""Shorter work is within the budget for copies, or may fall between two video frames or between polls."""


def truth(scenario):
    """Spoilt, clean, or neither: a neighbour at the very edge, broken coverage, or an unprovable excuse."""
    on_gpus = {truth_on(scenario, gpu) for gpu in range(scenario.gpus)}
    if "spoilt" in on_gpus:
        return "spoilt"
    is_clean = on_gpus <= {"clean", "no job"} and scenario.is_whole and excuses_can_be_proven(scenario)
    is_clean &= not any(
        c.actor.part == "job" and c.listed < scenario.end < c.unlisted for c in scenario.contexts
    )
    return "clean" if is_clean and not is_hidden_by_proc(scenario) else "neither"


def truth_on(scenario, gpu):
    contexts = [
        c for c in scenario.contexts if c.gpu == gpu and c.actor.part == "job" and c.listed < scenario.end
    ]
    work = [t for t in scenario.work[gpu] if t.context in contexts and t.end > 0 and t.start < scenario.end]
    if not work:
        return "idle job" if contexts else "no job"

    def neighbour_worked(start, end, is_certain=False):
        end = min(end, scenario.end)
        turns = (turn for turn in scenario.work[gpu] if turn.context.actor.part == "neighbour")
        transfers = (
            t for t in scenario.transfers if t.context.gpu == gpu and t.context.actor.part == "neighbour"
        )
        return any(turn.end > start and turn.start < end for turn in turns) or any(
            min(each.end, end) - max(each.start, start) > LEAST_MS[each.kind] * is_certain
            for each in transfers
        )

    listed, unlisted = min(c.listed for c in contexts), max(c.unlisted for c in contexts)
    gone = before(scenario.slow_lists, max(turn.context.destroyed for turn in work))
    if neighbour_worked(0 if listed == LONG_AGO else work[0].start, max(gone, work[-1].end), True):
        return "spoilt"
    return (
        "at an edge"
        if neighbour_worked(max(listed, 0) - 0.1, unlisted + periods_ms(scenario)[0])
        else "clean"
    )


def is_hidden(scenario, actor):
    return scenario.uid not in (0, actor.uid)


def is_hidden_by_proc(scenario):
    return scenario.has_hidepid and any(a.part == "job" and is_hidden(scenario, a) for a in scenario.actors)


def excuses_can_be_proven(scenario):
    """Pid 0 is excused only if nobody else can be behind it, and a namespace names only its newcomers."""
    parts = {actor.part for actor in scenario.actors}
    hidden = {actor.part for actor in scenario.actors if is_hidden(scenario, actor)}
    if scenario.in_namespace:
        return "friend" not in parts
    return hidden.isdisjoint({"display", "friend"}) or (len(hidden) == 1 and not scenario.has_hidepid)


@cache
def outcome(seed):
    """The display's share is an estimate, which other tests check."""
    scenario = Scenario(seed)
    return truth(scenario), report_of(frames(scenario), allow=("friend",), display_budget_percent=100).verdict


def seeds_with(wanted, seeds=QUICK_SEEDS):
    return [seed for seed in seeds if outcome(seed) == wanted]


def test_spoilt_run_is_never_exclusive():
    assert seeds_with(("spoilt", "exclusive")) == []
    assert len(seeds_with(("spoilt", "contended"))) > 50


FOUND_BY_LONGER_RUNS = {
    "at the edges": [1235, 10732, 18160, 20971],
    "an older process of the job that we may not look at": [200316, 209797, 251688, 260542],
    "a process of the job within one pause of the polls, beside a copier": [210623, 222887],
    "an allowed process that is listed as the job ends": [260365, 277262, 277977],
    "a process of the job that is killed early, as an older holder first runs": [276494, 349076],
    "a later process of the job behind the display's pid 0": [281689],
    "a pid that is reused within one pause": [288473, 396941],
    "a pid that is reused between two prompt polls": [393833],
    "a copier that leaves while the driver keeps a poll waiting": [667019],
    "the same, from outside the PID namespace": [1553622],
    "a pid that is listed again, under hidepid, in the poll that notices its exit": [818034],
    "an outsider that comes under an earlier pid of the job, as another process of the job leaves": [863058],
    "the same, and it is killed before its context takes much memory": [1282416],
    "a context of the job that replaces a copier's, of the same size, on a quiet GPU": [1347308],
}


@pytest.mark.parametrize("seed", [seed for seeds in FOUND_BY_LONGER_RUNS.values() for seed in seeds])
def test_spoilt_scenes_that_longer_runs_found(seed):
    assert outcome(seed) in {("spoilt", "contended"), ("spoilt", "unqualified"), ("neither", "unqualified")}


CLEAN_BUT_ONCE_CONTENDED = {
    "a stranger that is listed, and has not run, as an attached job first runs": [927087, 955896, 1073350],
    "a copier that leaves just before a job that copies": [1078561],
    "a copier that stops just before a job that copies": [1173738],
    "a first context that never runs, and a second one later": [1038081, 1080754],
    "a hidden stranger that takes an exited job's pid to another GPU": [977923, 1244371, 1337126],
}


@pytest.mark.parametrize("seed", [seed for seeds in CLEAN_BUT_ONCE_CONTENDED.values() for seed in seeds])
def test_clean_scenes_that_longer_runs_found(seed):
    assert outcome(seed) == ("clean", "unqualified")


def test_a_stranger_that_may_not_have_run_is_not_given_the_jobs_time():
    rows = report_of(frames(Scenario(955896))).gpus[0].processes
    assert [(row.pid, row.driver_pid) for row in rows if row.driver_pid == 5000] == [(None, 5000)]
    assert [row.busy_ns for row in rows if row.name == "neighbour"] == [None]


def test_another_users_older_process_in_a_namespace_may_be_what_pid_names():
    stream = changed(frames(Scenario(90453)), Job, lambda job: replace(job, roots=(*job.roots, (2, 0))))
    assert codes(report_of(stream)) == {"hidden_job"}


def test_doubt_about_a_gpu_on_which_the_job_was_not_seen_names_it():
    reasons = report_of(frames(Scenario(813)), allow=("friend",)).reasons
    assert {(reason.message[:10], "--gpu" in reason.remedy) for reason in reasons} == {("On GPU 1: ", True)}


def test_clean_run_is_never_contended_and_seldom_unqualified():
    assert seeds_with(("clean", "contended")) == []
    assert len(seeds_with(("clean", "exclusive"))) > 4 * len(seeds_with(("clean", "unqualified")))


if __name__ == "__main__":
    all_seeds = range(*map(int, sys.argv[1:]))
    for found, count in sorted(Counter(map(outcome, all_seeds)).items()):
        is_wrong = found in {("spoilt", "exclusive"), ("clean", "contended")}
        print(count, *found, *(seeds_with(found, all_seeds) if is_wrong else ()))
