"""Decodes one field of many events at once, which is several times faster than event by event."""

from decimal import Decimal
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
import numpy as np

from gpuwitness.evidence.activity import Dimensions, pack_dimensions
from gpuwitness.intervals import Ints

NULL = msgspec.Raw(b"null")
ERRORS = ValueError, ArithmeticError, msgspec.DecodeError
"""What a field that cannot be read raises."""
_EXACT_US = 1 << 43
"""Below this, a float tells nanoseconds apart. A Unix time is far above it."""
_T = TypeVar("_T")


class Arguments(msgspec.Struct, gc=False):
    """What we use of an event's `args`."""

    device: int | None = None
    stream: int | None = None
    bytes: int | None = None
    correlation: int | None = None
    name: Any = None
    grid: msgspec.Raw = NULL
    block: msgspec.Raw = NULL


class _Call(msgspec.Struct, gc=False):
    """The `args` of a call, whose other keys may mean something else than on the GPU."""

    correlation: int | None = None


_NO_ARGUMENTS = Arguments()
_calls = msgspec.json.Decoder(list[_Call], strict=False).decode
_arguments = msgspec.json.Decoder(list[Arguments | None], strict=False).decode
_floats = msgspec.json.Decoder(list[float], strict=False).decode
_decimals = msgspec.json.Decoder(list[Decimal]).decode


def arguments(raws: list[msgspec.Raw]) -> list[Arguments]:
    return [each or _NO_ARGUMENTS for each in _arguments(_joined(raws))]


def correlations(raws: list[msgspec.Raw]) -> Ints:
    return np.array([each.correlation or 0 for each in _calls(_joined(raws))], np.int64)


def nanoseconds(microseconds: list[msgspec.Raw]) -> Ints:
    numbers = np.array(_floats(text := _joined(microseconds)))
    largest = np.abs(numbers).max(initial=0)
    if largest < _EXACT_US:
        fraction, whole = np.modf(numbers)
        return np.array(whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64))
    if not largest < 9e15:
        raise ValueError("its time is out of range")
    return np.array([round(number * 1000) for number in _decimals(text)], np.int64)


def integer(raw: msgspec.Raw) -> int:
    return msgspec.json.decode(raw, type=int, strict=False)


@lru_cache(maxsize=1 << 12)
def identifier(raw: bytes) -> int | None:
    """A pid or a thread's id, which may be in quotes. None if it is a label instead."""
    digits = raw.strip(b'"').removesuffix(b".0")
    return int(digits) if digits.removeprefix(b"-").isdigit() and len(digits) <= 18 else None


@lru_cache(maxsize=1 << 12)
def dimensions(raw: bytes) -> int:
    """Unknown, unless it is a list of three numbers."""
    try:
        return pack_dimensions(*msgspec.json.decode(raw, type=Dimensions, strict=False))
    except ERRORS:
        return 0


def lenient(raw: msgspec.Raw | bytes, kind: type[_T]) -> _T:
    """Names need not be UTF-8."""
    return msgspec.json.decode(bytes(raw).decode(errors="replace"), type=kind)


def _joined(raws: list[msgspec.Raw]) -> bytes:
    return b"[%b]" % b",".join(raws)
