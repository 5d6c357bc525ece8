"""What makes a file a capture."""

from pathlib import Path

APPLICATION_ID = int.from_bytes(b"gpuw", "big")
VERSION = 1

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE chunks (
    id       INTEGER PRIMARY KEY,
    start_ns INTEGER NOT NULL,
    end_ns   INTEGER NOT NULL,
    frames   BLOB NOT NULL
);
CREATE TABLE checkpoints (
    next_chunk INTEGER PRIMARY KEY,
    t_ns       INTEGER NOT NULL,
    frames     BLOB NOT NULL
);
"""

SMALL_CACHE = "PRAGMA cache_size = 32"
"""In pages. Chunks are written and read once, in order, so SQLite's usual 2 MB would fill to no purpose."""

MAX_CHUNK_BYTES = 256 << 20
"""Unpacked. A second of the busiest trace is about 0.2 MiB for each GPU."""


def is_capture(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3\0") and int.from_bytes(header[68:], "big") == APPLICATION_ID
