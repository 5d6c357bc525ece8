"""nsys tells of lost events only in free text, and some of that has the severity of mere information."""

import re
from collections.abc import Iterator

from gpuwitness.evidence.activity import ActivityLoss
from gpuwitness.storage.nsys.export import PID, Export

TABLE = "DIAGNOSTIC_EVENT"
"""Exports have it since 2024. Without it, loss is unknown."""

NEWER_DRIVER = "is not supported by this build"

_WARNING, _ERROR = 2, 3
_MOST_WARNINGS = 3
_COUNTED_LOSS = re.compile(r"CUPTI events dropped: (\d{1,18})")
_LOSS = re.compile(r"dropped|were lost|Not all CUDA events")
_NO_MEMORY = re.compile(r"Unified Memory (cannot be traced|trace is not supported)")


def losses(export: Export) -> Iterator[ActivityLoss]:
    for pid, text in _messages(export):
        counted = _COUNTED_LOSS.search(text)
        count = int(counted[1]) if counted else None
        if _LOSS.search(text) and count != 0:
            yield ActivityLoss(pid or None, count, f'nsys says "{_first_sentence(text)}".')


def memory_objection(export: Export) -> str | None:
    return next((_first_sentence(text) for _, text in _messages(export) if _NO_MEMORY.search(text)), None)


def cuda_warnings(export: Export) -> list[str]:
    """Its first few warnings and errors about CUDA, but for those that `memory_objection` gives."""
    messages = _messages(export, f"WHERE {export.column(TABLE, 'severity')} IN ({_WARNING}, {_ERROR})")
    texts = (text for _, text in messages if re.search("CUDA|CUPTI", text) and not _NO_MEMORY.search(text))
    return list(dict.fromkeys(map(_first_sentence, texts)))[:_MOST_WARNINGS]


def _messages(export: Export, clauses: str = "") -> Iterator[tuple[int | None, str]]:
    pid = PID if "globalPid" in export.columns(TABLE) else "NULL"
    for number, text in export.select(TABLE, f"{pid}, text", clauses):
        yield number, " ".join(str(text).split())


def _first_sentence(text: str) -> str:
    return re.split(r"\.(?!\d)", text)[0][:200]
