"""What gpuwitness can show here. Causes and remedies are those that the sources gave."""

import re
import time
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpuwitness.doctor import fixes
from gpuwitness.doctor.findings import Finding, Fix, Status, finding
from gpuwitness.doctor.readings import Readings
from gpuwitness.evidence.coverage import Coverage, Kind, Unavailable
from gpuwitness.evidence.machine import Gpu
from gpuwitness.units import SECOND

_UNTRIED = {"jetson": "Jetson", "wsl2": "WSL2"}
_REPORT_IT = Fix("Please report it, with this file:", ("gpuwitness doctor --bundle doctor.json",))
_CAP_SYS_PTRACE = 19


def check(readings: Readings) -> Iterator[Finding]:
    survey = readings.survey
    untried = _UNTRIED.get(readings.platform) or next((c.untried for c in survey.coverage if c.untried), None)
    if untried:
        message = (
            f"The {untried} backend has never been run on real hardware by this project. It gives "
            "`exclusive` only after the self-test has passed here."
        )
        yield finding("backend", "note", message)
    for failure in survey.failures:
        yield finding("sources", "failed", f"{failure}.", _REPORT_IT)
    if not survey.gpus:
        yield _no_gpu(readings)
    checks = ((gpu, _GpuChecks(readings, gpu, bool(untried))) for gpu in survey.gpus)
    yield from _merge((gpu, each) for gpu, of_gpu in checks for each in of_gpu.check())


def _no_gpu(readings: Readings) -> Finding:
    if readings.platform == "wsl2" and not readings["/dev/dxg"].is_ok:
        # Without /dev/dxg the Linux sources ran. They advise a Linux driver, which breaks CUDA under WSL2.
        return finding("gpu", "failed", "No GPU can be observed without /dev/dxg. The cause is below.")
    survey = readings.survey
    causes = "; ".join(dict.fromkeys(each.cause for each in survey.refusals)) or "no source reported one"
    remedies = " ".join(dict.fromkeys(refusal.remedy for refusal in survey.refusals))
    fix = Fix(remedies or "Check that nvidia-smi lists one.")
    return finding("gpu", "failed", f"No GPU can be observed: {causes}.", fix)


def _merge(findings: Iterable[tuple[Gpu, Finding]]) -> list[Finding]:
    """GPUs with the same result share a finding, and the findings of one check stay together."""
    groups: dict[str, dict[Finding, list[str]]] = {}
    for gpu, each in findings:
        groups.setdefault(each.check, {}).setdefault(each, []).append(gpu.uuid)
    return [replace(each, gpus=tuple(uuids)) for group in groups.values() for each, uuids in group.items()]


class _GpuChecks:
    """The checks of what gpuwitness can observe on one GPU."""

    def __init__(self, readings: Readings, gpu: Gpu, is_untried: bool) -> None:
        self._readings, self._survey, self._gpu, self._is_untried = readings, readings.survey, gpu, is_untried

    def check(self) -> Iterator[Finding]:
        yield self._trace()
        yield from self._other_users()
        yield self._process_lists()
        yield from self._load_samples()
        yield self._selftest()

    def _trace(self) -> Finding:
        if self._gpu.mig:
            message = "The GPU is split into MIG instances, which gpuwitness cannot follow."
            return finding("trace", "failed", message, Fix("Use a GPU that has MIG off."))
        if not (trace := self._coverage("trace")):
            return self._missing("trace", "trace", "failed", "There is none, so short work goes unseen")
        if self._gpu.vgpu:
            message = "This is a vGPU guest, which cannot see the GPU's other guests. No run is `exclusive`."
            return finding("trace", "limited", message, Fix("Use a whole GPU."))
        message = "It opens."
        if trace.blind_to:
            message += f" Engines not covered: {', '.join(trace.blind_to)}."
        if trace.silent_loss:
            message += " Some lost records would go uncounted."
        if self._gpu.watchdog:
            message += " The driver's watchdog runs, and its work counts as the display's."
        return finding("trace", "ok", message)

    def _other_users(self) -> Iterator[Finding]:
        trace = self._coverage("trace")
        if not (trace or self._coverage("census")):
            yield finding("other_users", "unknown", "With no trace and no process list, nobody can be named.")
        elif limits := [
            finding("other_users", "limited", *limit) for limit in self._why_names_are_missing(trace)
        ]:
            yield from limits
        else:
            yield finding("other_users", "ok", "Their processes are shown by name.")

    def _why_names_are_missing(self, trace: Coverage | None) -> Iterator[tuple[str, Fix | None]]:
        readings = self._readings
        if trace and trace.hides_other_users:
            as_admin = Fix("Run the container as root, with --cap-add SYS_ADMIN.")
            message = "Their work shows in the trace, but under no pid."
            yield message, as_admin if readings.container else fixes.OBSERVE_AS_ROOT
        if readings.platform == "wsl2":
            yield "A process of another distro shows at best under a name of its own choosing.", None
        elif not self._survey.in_host_pid_namespace:
            message = "Processes outside this PID namespace have no names, and host pids are inferred."
            yield message, Fix("Share the host's pids: docker run --pid=host, or hostPID in Kubernetes.")
        elif _has_hidepid(readings) and not _has_cap_sys_ptrace(readings):
            yield "/proc is mounted with hidepid, which may hide their names.", fixes.OBSERVE_AS_ROOT

    def _process_lists(self) -> Finding:
        if not self._coverage("census"):
            trace = self._coverage("trace")
            status: Status = "failed" if trace and trace.needs_census else "limited"
            return self._missing(
                "process_lists", "census", status, "There are none, so idle contexts go unseen"
            )
        # Under WSL2 the lists come from Windows, so our PID namespace hides nobody.
        if self._survey.in_host_pid_namespace or self._readings.platform == "wsl2":
            return finding("process_lists", "ok", "They show who has a context on the GPU.")
        message = "They may leave out whoever is outside this PID namespace, so --strict cannot be met."
        return finding("process_lists", "limited", message)

    def _load_samples(self) -> Iterator[Finding]:
        """No finding for a backend that needs no samples, because its trace gives the load."""
        if self._coverage("samples"):
            yield finding("load_samples", "ok", "They can be read.")
        elif self._refusal("samples") or self._survey.failures or not self._coverage("trace"):
            yield self._missing("load_samples", "samples", "limited", "There are none")

    def _selftest(self) -> Finding:
        outcome = next((each for each in self._survey.selftests if each.gpu == self._gpu.uuid), None)
        needed = " Until it passes, no run is `exclusive`." if self._is_untried else ""
        status: Status = "limited" if self._is_untried else "unknown"
        if outcome is None:
            return finding("selftest", status, f"This user has not run it here.{needed}", fixes.RUN_SELFTEST)
        if (outcome.driver, outcome.kernel) != (self._gpu.driver, self._readings.kernel):
            message = f"It last ran with driver {outcome.driver or '?'} and kernel {outcome.kernel}.{needed}"
            return finding("selftest", status, message, fixes.RUN_SELFTEST)
        if outcome.sampled and self._coverage("trace"):
            return finding("selftest", status, f"It last ran without the trace.{needed}", fixes.RUN_SELFTEST)
        day = time.strftime("%Y-%m-%d", time.gmtime(outcome.wall_ns % (1 << 63) // SECOND))
        if outcome.passed:
            return finding("selftest", "ok", f"It passed on {day}, with this driver and kernel.")
        return finding("selftest", "failed", f"It failed on {day}.{needed}", fixes.RUN_SELFTEST)

    def _coverage(self, kind: Kind) -> Coverage | None:
        return next((c for c in self._survey.coverage if (c.gpu, c.kind) == (self._gpu.uuid, kind)), None)

    def _refusal(self, kind: Kind) -> Unavailable | None:
        refusals = {(refusal.gpu, refusal.kind): refusal for refusal in self._survey.refusals}
        return refusals.get((self._gpu.uuid, kind)) or refusals.get((None, kind))

    def _missing(self, check: str, kind: Kind, status: Status, loss: str) -> Finding:
        if refusal := self._refusal(kind):
            return finding(check, status, f"{loss}: {refusal.cause}.", Fix(refusal.remedy))
        return finding(check, status, f"{loss}: no source delivered that for this GPU.")


def _has_hidepid(readings: Readings) -> bool:
    return bool(re.search(r"hidepid=(?!0|off)", readings["proc_mount"].text))


def _has_cap_sys_ptrace(readings: Readings) -> bool:
    found = re.search(r"CapEff:\s*([0-9a-f]+)", readings["capabilities"].text)
    return bool(found and int(found[1], 16) >> _CAP_SYS_PTRACE & 1)
