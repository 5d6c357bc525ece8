"""Writes a history for a test."""

from gpuwitness.storage.history.writer import HistoryWriter, Limits
from gpuwitness.units import SECOND

LIMITS = Limits(1 << 30, 200 * SECOND)
"""A file for each 20 s."""


def write(folder, frames, limits=LIMITS, **options):
    writer = HistoryWriter(folder, limits, (told := []).append, **options)
    for frame in frames:
        writer.feed(frame)
    writer.close()
    return told
