"""The capture file: evidence, never conclusions, in one SQLite database. See docs/capture.md."""
