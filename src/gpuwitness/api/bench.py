"""`gpuwitness.bench`, `compare` and `do_bench`."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Literal

import numpy as np
from msgspec.structs import asdict

from gpuwitness.analysis import medians
from gpuwitness.api.arguments import nanoseconds
from gpuwitness.api.trace_check import cause_a_switch
from gpuwitness.pipelines.bench.measure import Limits, Measurement
from gpuwitness.pipelines.bench.observer import shared_observer
from gpuwitness.pipelines.bench.timer import Function, Timer
from gpuwitness.report import timing
from gpuwitness.sources.cuda import Cuda
from gpuwitness.units import SECOND
from gpuwitness.views import timing as view

Clock = Literal["auto", "events", "host"]
_PRECISION, _LEAST_NS = 0.004, SECOND // 5
_SUMMARIES: dict[str, Any] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "median": np.median,
    "all": np.array,
}


class Timing(timing.Timing):
    """What `bench` gives. It prints as a few lines."""

    def __repr__(self) -> str:
        return view.render(self)


class Comparison(timing.Comparison):
    """What `compare` gives. It prints as a few lines."""

    def __repr__(self) -> str:
        return view.render_comparison(self)


def bench(
    fn: Function,
    *,
    name: str | None = None,
    seconds: float = 2.0,
    warmup: float = 0.05,
    flush_l2: bool = True,
    stream: object = None,
    timer: Clock = "auto",
    before: Function | None = None,
) -> Timing:
    """Times the GPU work that `fn` launches, and keeps the calls that nobody else disturbed.

    It stops once the median is known to 0.2%, or after `seconds`. `before` runs ahead of each call, untimed.
    """
    limits = _limits(warmup, seconds)
    return _measure([(name or _name(fn), fn)], limits, flush_l2, stream, timer, before)[0]


def compare(
    baseline: Function,
    candidate: Function,
    *,
    tolerance: float = 0.005,
    seconds: float = 4.0,
    warmup: float = 0.05,
    flush_l2: bool = True,
    stream: object = None,
    timer: Clock = "auto",
    before: Function | None = None,
) -> Comparison:
    """Times two functions in turn, so that clocks and neighbours bear on both alike.

    A ratio within `tolerance` of 1 counts as the same. The other arguments are those of `bench`.
    """
    names = [_name(baseline), _name(candidate)]
    names = ["baseline", "candidate"] if names[0] == names[1] else names
    functions = [(names[0], baseline), (names[1], candidate)]
    base, new = _measure(functions, _limits(warmup, seconds), flush_l2, stream, timer, before)
    if not ((of_new := _estimate(new)) and (of_base := _estimate(base))):
        return Comparison("unknown", None, None, None, base, new)
    found = medians.ratio(of_new, of_base)
    return Comparison(medians.change(found, tolerance), *found, base, new)


def do_bench(
    fn: Function,
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Takes the place of `triton.testing.do_bench`, and leaves out disturbed calls. Times are milliseconds.

    It measures for at least `rep`, and for up to a second more until it has enough clean calls.
    """
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")
    tensors, rep_ns = list(grad_to_none or ()), nanoseconds("rep", rep / 1000, 0)

    def before() -> None:
        for tensor in tensors:
            tensor.grad = None

    limits = Limits(nanoseconds("warmup", warmup / 1000, 0), rep_ns, rep_ns + SECOND, 2 * _PRECISION)
    (result,) = _measure([(_name(fn), fn)], limits, True, None, "auto", before)
    if result.median_ns is None:
        cause = " ".join(reason.message for reason in result.reasons[-1:])
        warnings.warn(f"gpuwitness vouches for no call, and gives the times of all. {cause}", stacklevel=2)
        times_ns = [sample.duration_ns for sample in result.samples]
    elif result.corrected:
        times_ns = [sample.corrected_ns for sample in result.samples if sample.corrected_ns]
    else:
        times_ns = [sample.duration_ns for sample in result.samples if not sample.disturbance]
    times = np.array(times_ns) / 1e6
    if quantiles is None:
        return _SUMMARIES[return_mode](times).tolist()
    return np.quantile(times, quantiles[0] if len(quantiles) == 1 else quantiles).tolist()


def _measure(
    functions: Sequence[tuple[str, Function]],
    limits: Limits,
    flush_l2: bool,
    stream: object,
    clock: Clock,
    before: Function | None,
) -> list[Timing]:
    if clock not in ("auto", "events", "host"):
        raise ValueError(f'timer must be "auto", "events" or "host", not {clock!r}')
    for _, function in functions:  # the first call may compile, and may create the context
        if before:
            before()
        function()
    cuda = Cuda()
    with ExitStack() as resources:
        resources.enter_context(cuda.context())
        observer = resources.enter_context(shared_observer())
        timer = Timer(cuda, _handle(stream), flush_l2, before, resources)
        leaves = clock == "auto" and any(timer.leaves_the_stream(function) for _, function in functions)
        timer.uses_events = not (leaves or clock == "host")
        found = Measurement(observer, timer, cuda.gpu_uuid(), cause_a_switch).run(functions, limits)
    return [Timing(**asdict(each)) for each in found]


def _limits(warmup: float, seconds: float) -> Limits:
    most_ns = nanoseconds("seconds", seconds)
    return Limits(nanoseconds("warmup", warmup, 0), min(_LEAST_NS, most_ns), most_ns, _PRECISION)


def _handle(stream: Any) -> int:
    """By default PyTorch's or CuPy's current stream, if the program has loaded one of them."""
    if stream is None:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        of_torch = torch.cuda.current_stream().cuda_stream if torch and torch.cuda.is_initialized() else 0
        return int(of_torch or (cupy.cuda.get_current_stream().ptr if cupy else 0))
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    return int(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))


def _name(function: Function) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def _estimate(result: timing.Timing) -> medians.Estimate | None:
    if not (result.median_ns and result.low_ns and result.high_ns):
        return None
    return medians.Estimate(result.median_ns, result.low_ns, result.high_ns)
