"""How well loads come out on the stand-in Jetson. All of it is synthetic: no figure is from a real board.

python -m benchmarks.jetson_accuracy
"""

import tempfile
from statistics import mean

from fakes.jetson import scenarios
from tests.support import recordings


def show(label: str, errors: list[float]) -> None:
    print(f"{label:58} {len(errors):3} loads, mean {mean(errors):5.2f}, worst {max(errors):5.2f}")


def main(socket: str) -> None:
    print("Error of a process's busy time, in points of load")
    names = scenarios.WITH_LOADS
    show("real schedules, desktop", [e for n in names for e in scenarios.errors(n, recordings.frames(n))])
    for label, settings in {"Xavier": {}, "Nano": {"timer_hz": 19_200_000}}.items():
        errors = [e for n in names for e in scenarios.errors(n, scenarios.reencoded(n, socket, **settings))]
        show(f"real schedules, re-encoded as a {label}", errors)
    controls = {n: scenarios.with_recorded_load(n, scenarios.reencoded(n, socket)) for n in names}
    show(
        "the same, with the load as it was recorded",
        [e for n in names for e in scenarios.errors(n, controls[n])],
    )
    for idle, linger_ns in {"leave": 800_000, "stay": 1 << 60}.items():
        for gauge, averaged in {"exact load": None, "last sample": 1, "average of 17": 17}.items():
            errors = [
                e for mix in scenarios.MIXES for e in scenarios.mix_errors(mix, socket, linger_ns, averaged)
            ]
            show(f"made-up schedules, idle contexts {idle}, {gauge}", errors)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(f"{folder}/trace.sock")
