"""On a machine with several GPUs, those on which nothing changes are polled by their used memory alone.

Each of NVML's three process lists takes the locks of all GPUs. The used memory takes one GPU's, and no
process can create a context without changing it.
"""

from collections.abc import Collection

from gpuwitness.evidence.processes import FULL_READING_NS
from gpuwitness.units import MS, SECOND

_SETTLING_NS = SECOND
"""A process takes its first memory before it is listed."""
_LONGEST_PERIOD_NS = 105 * MS
"""Less than `SHORTEST_CONTEXT_NS`."""
_MOST_POLLS = 3.5
"""Where polls are frequent, a verdict depends more on their being on time."""


class Quiet:
    """Whether one GPU is quiet, and whether its last lists still hold.

    With `follows_holders` it is never quiet while it has a holder that may be the job.
    """

    def __init__(self, job_is_new: bool, follows_holders: bool = True) -> None:
        self.listed_ns = 0
        self.used_bytes: int | None = None
        """As it was just before the last lists, if the GPU has been quiet since."""
        self._job_is_new, self._follows_holders = job_is_new, follows_holders
        self._earlier_pids: set[int] | None = None
        self._may_have_job = False
        self._changed_ns: int | None = None

    def is_quiet(self, t_ns: int) -> bool:
        self._changed_ns = t_ns if self._changed_ns is None else self._changed_ns
        is_followed = self._follows_holders and self._may_have_job
        return not is_followed and t_ns - self._changed_ns > _SETTLING_NS

    def is_due(self, since_poll_ns: int, period_ns: int) -> bool:
        """Whether the poll after this one would be too late."""
        return since_poll_ns + period_ns > min(_LONGEST_PERIOD_NS, _MOST_POLLS * period_ns)

    def lists_hold(self, t_ns: int, used_bytes: int | None) -> bool:
        before, self.used_bytes = self.used_bytes, used_bytes
        if used_bytes is None or before not in (None, used_bytes):
            self._changed_ns, self.used_bytes = t_ns, None
            return False
        return before == used_bytes and t_ns - self.listed_ns < FULL_READING_NS

    def note_lists(self, t_ns: int, pids: Collection[int], have_changed: bool) -> None:
        if self._earlier_pids is None:
            self._earlier_pids = set(pids if self._job_is_new else ())
        self._earlier_pids.intersection_update(pids)
        self.listed_ns, self._may_have_job = t_ns, not self._earlier_pids.issuperset(pids)
        if have_changed:
            self._changed_ns, self.used_bytes = t_ns, None
