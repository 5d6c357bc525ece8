"""The SQLite file of an export."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuwitness.intervals import Ints
from gpuwitness.storage.input_files import OtherFormat, Unreadable
from gpuwitness.storage.profile import CHUNK_ROWS, Chunk, Converter
from gpuwitness.units import FOREVER

PID, THREAD_PID = "(globalPid >> 24 & 0xFFFFFF)", "(globalTid >> 24 & 0xFFFFFF)"
CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
"""It has the calls to the driver too."""
_CONSTANT = re.compile(r"(?:ifnull|NULL|[\d\W])+")
"""SQL that names no column."""


@contextmanager
def opened(path: Path) -> Iterator["Export"]:
    _require_whole(path)
    # Even a reader leaves files beside a database in WAL mode, unless it is told that nothing can change.
    has_log = any(Path(f"{path.resolve()}-{kind}").exists() for kind in ("wal", "journal"))
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable={int(not has_log)}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as db:
            db.text_factory = lambda raw: raw.decode(errors="replace")
            yield Export(db, uri)
    except sqlite3.DatabaseError as error:
        raise Unreadable(f"is damaged: {error}") from error
    except UnicodeDecodeError as error:  # of SQLite's own complaint, which quotes the file
        raise Unreadable(f"is damaged: {error.object.decode(errors='replace')}") from error


class Export:
    """An open export, whose tables and columns differ between versions."""

    def __init__(self, db: sqlite3.Connection, uri: str) -> None:
        self._db, self._uri = db, uri
        self.tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        if "StringIds" not in self.tables:
            if "StringTable" in self.tables:
                raise Unreadable("is an nvprof database, which we cannot read; record with nsys profile")
            raise OtherFormat("is an SQLite database, but not a capture or an Nsight Systems export")
        self.string = cache(self._string)

    def columns(self, table: str) -> set[str]:
        return {name for (name,) in self._db.execute("SELECT name FROM pragma_table_info(?)", [table])}

    def column(self, table: str, *names: str) -> str:
        """The first of these that the table has, for use in a query."""
        present = self.columns(table)
        return next((name for name in names if name in present), "NULL")

    def select(self, table: str, columns: str, clauses: str = "") -> list[Any]:
        """A table is written only if it has rows, so a missing one is an empty one."""
        if table not in self.tables:
            return []
        return self._db.execute(f"SELECT {columns} FROM {table} {clauses}").fetchall()

    def integers(self, table: str, columns: Sequence[str], clauses: str = "") -> list[tuple[int, ...]]:
        """NULL is read as 0."""
        return self.select(table, ", ".join(map(_integer, columns)), clauses)

    def settings(self, table: str, name: str) -> list[str]:
        """Its values, for the whole capture and for single processes."""
        rows = self.select(table, "value", f"WHERE name = '{name}' OR name GLOB 'PROCESS_*:{name}'")
        return [str(value) for (value,) in rows]

    def chunks(
        self, table: str, columns: Sequence[str], convert: Converter, end: str = "end", where: str = "1"
    ) -> list[Chunk]:
        """`columns` are SQL for integers, of which the first is the time. NULL is read as 0."""
        chunks, extent = [], ["count(*)", f"min({columns[0]})", f"max({end})"]
        for clauses in self._pieces(table, where):
            ((rows, first_ns, last_ns),) = self.integers(table, extent, clauses)
            if rows:
                load = partial(self._load, table, columns, clauses)
                chunks.append(Chunk(convert, load, rows, first_ns, last_ns))
        return chunks

    def batches(self, table: str, columns: Sequence[str], where: str) -> Iterator[Ints]:
        """As `chunks`, but loaded at once, in any order of time."""
        loaded = (self._load(table, columns, clauses) for clauses in self._pieces(table, where))
        return (each for each in loaded if each.size)

    def _pieces(self, table: str, where: str) -> Iterator[str]:
        stop = -FOREVER
        while following := self.select(table, "rowid", f"WHERE rowid >= {stop} ORDER BY rowid LIMIT 1"):
            stop = following[0][0] + CHUNK_ROWS
            yield f"WHERE rowid >= {following[0][0]} AND rowid < {stop} AND {where}"

    def _load(self, table: str, columns: Sequence[str], clauses: str) -> Ints:
        """A column as one text makes no Python object for each cell, which is what takes the time.

        One that is the same in every row is read once.
        """
        cells = ((_integer(each), not _CONSTANT.fullmatch(each)) for each in columns)
        wanted = ", ".join(f"group_concat({sql})" if varies else f"{sql} || ''" for sql, varies in cells)
        with closing(sqlite3.connect(self._uri, uri=True)) as db:  # its own, as this runs in a thread
            texts = db.execute(f"SELECT {wanted} FROM {table} {clauses}").fetchone()
        return np.array(
            np.broadcast_arrays(*(np.fromstring(text or "", np.int64, sep=",") for text in texts))
        )

    def _string(self, number: int) -> str:
        rows = self.select("StringIds", "value", f"WHERE id = {number:d}")
        return str(rows[0][0]) if rows else ""


def _integer(sql: str) -> str:
    return f"ifnull(CAST({sql} AS INTEGER), 0)"


def _require_whole(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100)
    page_bytes, pages = int.from_bytes(header[16:18], "big"), int.from_bytes(header[28:32], "big")
    if len(header) < 100 or path.stat().st_size < page_bytes * pages:
        raise Unreadable("is cut off")
