"""Seeded properties: whatever is removed, repeated or cut off, a spoilt run never becomes exclusive."""

import random

import pytest

from fakes import replay
from tests.support.recordings import NAMES, codes, frames, recording, report_of, truth

SPOILT = [name for name in NAMES if truth(name)["verdict"] in ("contended", "unqualified")]
CLEAN = [name for name in NAMES if truth(name)["verdict"] == "exclusive"]
HEX_PER_RECORD = 64


def tries(name):
    """Most go to the recordings in which a few records make all the difference."""
    return 24 if record_count(recording(name)) < 100 else 2


def cuts(name, count):
    """In a short trace, all but some of the like stays in which its contexts are created."""
    if count < 100:
        return [cut for cut in range(count) if cut < 8 or cut >= count - 12 or cut % 5 == 0]
    return [0, 1, 2, 3, random.Random(name).randrange(count // 2)]


def record_count(raw):
    return sum(len(drain["records"]) for drain in raw["drains"]) // HEX_PER_RECORD


def with_copies(raw, copies):
    """The recording with record number n there `copies(n)` times."""
    drains, number = [], 0
    for drain in raw["drains"]:
        text, kept = drain["records"], ""
        for start in range(0, len(text), HEX_PER_RECORD):
            kept += text[start : start + HEX_PER_RECORD] * copies(number)
            number += 1
        drains.append(drain | {"records": kept})
    return raw | {"drains": drains}


def damaged(items, chance):
    start, end = sorted(chance.randrange(len(items) + 1) for _ in "ab")
    return chance.choice(
        [
            items[:start],
            items[end:],
            items[:start] + items[end:],
            items[:start] + items[start + 1 :],
            items[:end] + items[start:],
            [item for item in items if chance.random() < 0.9],
        ]
    )


@pytest.mark.parametrize("name", SPOILT)
def test_damaged_stream(name):
    chance = random.Random(name)
    for _ in range(tries(name)):
        stream = damaged(list(frames(name)), chance)
        if chance.random() < 0.3:
            source = chance.choice(["trace", "nvml", "observer"])
            stream = [frame for frame in frames(name) if frame.source != source or frame in stream[:40]]
        assert report_of(stream).verdict != "exclusive"


@pytest.mark.parametrize("name", SPOILT)
def test_damaged_answers_of_the_driver(name):
    chance, raw = random.Random(name), recording(name)
    for _ in range(tries(name)):
        if (part := chance.choice(["records", "records", "drains", "polls"])) == "records":
            kept = damaged(list(range(record_count(raw))), chance)
            counts = dict.fromkeys(kept, 0)
            for number in kept:
                counts[number] += 1
            changed = with_copies(raw, lambda number, counts=counts: counts.get(number, 0))
        else:
            changed = raw | {part: damaged(raw[part], chance)}
        assert report_of(replay.frames(changed)).verdict != "exclusive", part


@pytest.mark.parametrize("name", SPOILT + CLEAN)
def test_trace_that_goes_silent_or_starts_late_while_nvml_carries_on(name):
    raw = recording(name)
    count = record_count(raw)
    for cut in cuts(name, count):
        silent = report_of(replay.frames(with_copies(raw, lambda number, cut=cut: number < cut)))
        assert silent.verdict != "exclusive", f"silent after {cut}"
        if name in SPOILT:
            late = report_of(replay.frames(with_copies(raw, lambda number, cut=cut: number >= count - cut)))
            assert late.verdict != "exclusive", f"only the last {cut}"


@pytest.mark.parametrize("name", CLEAN)
def test_any_missing_frame_spoils_a_clean_run(name):
    stream, chance = list(frames(name)), random.Random(name)
    for index in [*range(5), *chance.sample(range(len(stream)), 10), *range(len(stream) - 4, len(stream))]:
        assert report_of(stream[:index] + stream[index + 1 :]).verdict != "exclusive", index


def test_repeated_frames_change_nothing():
    stream = frames("one-10us-kernel")
    assert report_of([copy for frame in stream for copy in (frame, frame)]) == report_of(stream)


def test_gaps_do_not_weaken_contention():
    stream = frames("one-10us-kernel")
    report = report_of(stream[: len(stream) // 2])
    assert report.verdict == "contended"
    assert "capture_cut_off" in codes(report)
