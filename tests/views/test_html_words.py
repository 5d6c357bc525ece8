"""What the page of `--html` says without a browser."""

import re

import pytest
from click.testing import CliRunner

from benchmarks import _long_captures
from fakes import paths
from gpuwitness.cli.report import command
from gpuwitness.views.html import plot
from tests.support import pages
from tests.support.pages import data_of, page_of, words_of
from tests.support.reports import reported, sample
from tests.support.timelines import captured

KEPT = paths.ROOT / "tests/data/compatibility"
INTRUDER = KEPT / "intruder.gpuw"


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("everything")
    return page_of(folder, captured(folder / "a.gpuw", pages.with_everything()))


@pytest.mark.parametrize(
    "said",
    [
        "at work 790 ms (32%) waiting for others 200 ms (8%)",
        "Energy: 900 J in all",
        "Kernel Share Launches Median Mean Total",
        "short 29.4% 25 10 ms 10 ms 250 ms",
        "long preemption 100 ms pid 200 0.995 to 1.095 s",
        "1.695 to 2.495 s 800 ms load data",
        "load data 1 780 ms 0 s",
    ],
)
def test_it_says_where_the_time_went(everything, said):
    assert said in words_of(everything)


def test_findings_come_before_the_gpus(everything, tmp_path):
    assert "delayed_by_neighbour" in words_of(everything).partition("GPU 0")[0]
    paging = words_of(page_of(tmp_path, sample("nsys/um_gpu_faults_evictions.sqlite.xz")))
    assert "oversubscription" in paging.partition("GPU 0")[0] and "`" not in paging


def test_a_table_says_how_much_it_folds_away_and_has_whole_names(tmp_path):
    page = page_of(tmp_path, paths.ROOT / "tests/data/kernels/training-with-stalls.gpuw", "--to", "19s")
    assert re.search(r"\d\d more Kernel Share", words_of(page))
    assert re.search(r'title="void at::native::[^"]{200,}"', page)


def test_an_intruders_row_agrees_with_the_verdict(tmp_path):
    assert "72.9 µs 423 ms in all 1 " in words_of(page_of(tmp_path, INTRUDER))


def test_a_period_says_so(tmp_path):
    words = words_of(page_of(tmp_path, INTRUDER, "--from", "0.1s", "--to", "0.2s"))
    assert "The figures cover 0.100 to 0.200 s" in words and "72.9 µs 100 ms" not in words


def test_what_was_not_collected_has_its_pid_and_every_remedy(tmp_path):
    assert "Not collected for pid 101" in words_of(page_of(tmp_path, KEPT / "troubles.gpuw"))
    words = words_of(page_of(tmp_path, sample("nsys/ctxsw_dropped_events.sqlite.xz")))
    assert "--cuda-um-cpu-page-faults" in words and "--cuda-um-gpu-page-faults" in words


def test_a_long_gap_hides_no_short_one_and_reasons_have_times(tmp_path):
    page = page_of(tmp_path, KEPT / "troubles.gpuw")
    assert [each["end"] - each["start"] for each in data_of(page)["unseen"]] == [100_000_000]
    assert "lost_records 0.795 to 0.895 s" in words_of(page).partition("GPU 0")[0]


def test_without_a_job_nobody_is_an_intruder(tmp_path):
    page = page_of(tmp_path, KEPT / "history")
    assert "intrusion" not in words_of(page) and 'class="role' not in page
    assert {row["tone"] for row in data_of(page)["rows"] if row["kind"] == "process"} == {"job"}


def test_several_files_are_listed(tmp_path):
    listed = words_of(page_of(tmp_path, INTRUDER, KEPT / "alone.gpuw")).partition("File Verdict")[2]
    assert re.search("intruder.gpuw .* contended .*alone.gpuw .* exclusive", listed.partition("GPU 0")[0])


def test_a_memory_chart_reaches_to_the_end_of_its_last_column(tmp_path):
    report = reported(path := KEPT / "memory.gpuw")
    end_s = (report["unified_memory"]["course"][-1]["end_ns"] - report["job"]["start_ns"]) / 1e9
    assert f"to {end_s:.3f} s; peak" in words_of(page_of(tmp_path, path))


def test_a_crowd_is_joined_but_none_of_it_is_dropped(tmp_path, monkeypatch):
    def parts(page):
        rows = data_of(page)["rows"]
        return [m for row in rows for m in row.get("members", ())], [
            s for r in rows for s in r.get("spans", ())
        ]

    def totals(members):
        held = [series for member in members for series in member["held"]]
        length, away, more = (sum(sum(s.get(key, ())) for s in held) for key in ("lengths", "away", "more"))
        return length - away, more + sum(series["size"] for series in held)

    _long_captures.crowded(path := tmp_path / "crowd.gpuw", 0.02)
    everyone, all_gaps = parts(whole := page_of(tmp_path, path))
    for limit in ("_MOST_PROCESSES_IN_A_ROW", "_MOST_BARS_OF_THE_REST", "_MOST_GAPS"):
        monkeypatch.setattr(plot, limit, 4)
    members, gaps = parts(joined := page_of(tmp_path, path))
    assert len(members) == 1 + 11 + 4 + 1 < len(everyone)
    assert totals(members) == totals(everyone) and members[-1]["intrudes"]
    assert members[-1]["held"][0]["size"] <= 4 and len(gaps) <= 4 < len(all_gaps)
    for gap in all_gaps:
        assert any(each["start"] <= gap["start"] and gap["end"] <= each["end"] for each in gaps)
    assert "Condensed" in words_of(joined) and "Condensed" not in words_of(whole)


@pytest.mark.parametrize("is_read", [True, False])
def test_a_capture_is_never_overwritten(tmp_path, is_read):
    (path := tmp_path / "a.gpuw").write_bytes(before := INTRUDER.read_bytes())
    result = CliRunner().invoke(command, ["--html", str(path), str(path) if is_read else "b.gpuw"])
    assert (result.exit_code, path.read_bytes()) == (1, before)
