"""NVTX ranges, of both kinds: push and pop, and start and end."""

from collections.abc import Iterator

from gpuwitness.evidence.stream import AnyRecord
from gpuwitness.intervals import Ints
from gpuwitness.storage import profile
from gpuwitness.storage.nsys.export import THREAD_PID, Export
from gpuwitness.storage.nsys.targets import Targets
from gpuwitness.storage.profile import Chunk, groups

_TABLE = "NVTX_EVENTS"
_IS_RANGE = "eventType IN (59, 60)"


def chunks(export: Export, targets: Targets, zero_ns: int) -> list[Chunk]:
    """A range that was open when the capture began, at `zero_ns`, starts there."""
    text, number = export.column(_TABLE, "text"), export.column(_TABLE, "textId")
    name = f"CAST(coalesce({text}, (SELECT value FROM StringIds WHERE id = {number}), '') AS TEXT)"

    def names_of(rowids: list[int]) -> list[str]:
        """Looked up late, as there may be a name for every row."""
        clauses = f"WHERE rowid IN ({','.join(map(str, rowids))})"
        names = dict(export.select(_TABLE, f"rowid, {name}", clauses))
        return [names[rowid] for rowid in rowids]

    def convert(columns: Ints) -> Iterator[AnyRecord]:
        for pid, marks in groups(columns, profile.OWNER):
            yield from targets.introduce(pid)
            yield profile.range_marks(pid, marks, names_of)

    if not {"start", "end", "eventType", "globalTid"} <= export.columns(_TABLE):
        return []
    start = f"max(start, {zero_ns})"
    columns = [start, f"ifnull(end - {start}, {profile.NEVER_ENDED})", THREAD_PID, "globalTid & 0xFFFFFF"]
    where = f"{_IS_RANGE} AND ifnull(end >= {start}, 1)"
    tables = export.chunks(_TABLE, [*columns, "rowid", "rowid"], convert, f"ifnull(end, {start})", where)
    return [each.then(profile.marks_of) for each in tables]
