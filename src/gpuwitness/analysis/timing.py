"""Every assumption about the driver's timing, with its reason. Measured on an H100 and an H200.

The sources share one more: `evidence.processes.SHORTEST_CONTEXT_NS`.
"""

from gpuwitness.units import MS, SECOND, US

# Creating a context
LISTED_LATE_NS = 100 * MS
"""A process has been first listed as much as 68 ms after its first stay."""
NEAR_LISTING_NS = 500 * MS
"""Its first stay has come up to 254 ms after its first listing. Pids are matched within this time."""
FIRST_STAY_WITHIN_NS, FIRST_STAY_WITHIN_NS_EACH = SECOND, 100 * MS
"""By then it has surely been on the engine. Contexts are made one at a time: four at once took 0.25 s."""
SOONEST_STAY_NS = 30 * MS
"""No new process has reached the engine sooner after its listing."""
CREATION_WORK_NS = MS // 2
"""Creating a context takes milliseconds on the engine, so a briefer visitor has not done that."""

# Destroying one
LISTED_AFTER_NS = 300 * MS
"""How long a process may stay listed after its last context has left the engine for good."""
TEARDOWN_NS, TEARDOWN_NS_PER_GIB = SECOND, 50 * MS
"""The same for one that then really goes. Freeing a PyTorch job's memory has taken 0.4 s."""
TEARDOWN_NS_EACH = 100 * MS
"""For each other that goes before it. Contexts are destroyed one at a time: ten at once took 0.8 s."""
NAMED_AFTER_EXIT_NS = SECOND
"""How long the driver may go on naming a process that has exited."""

# Polls of the process list
PROMPT_POLL_NS = 250 * MS
"""Polls that are further apart than this cannot place a process's going."""
LONGEST_PAUSE_NS = 500 * MS
"""Where a verdict rests on the list alone. It is twice that, and real pauses have reached 160 ms."""
SLOW_ANSWER_NS = 2 * SECOND
"""A poll is stamped before the driver answers, and waits while the driver sets up a context."""
MEMORY_LAG_NS = 300 * MS
"""The device's used memory and the lists may show one change this far apart."""
NEXT_POLL_NS = 30 * MS
"""In a PID namespace, an allocation that came during one poll is in the lists by then."""
ALLOCATION_LOOP_NS = 2 * SECOND
"""A loop of allocations shows in about a quarter of the polls, so at least this often."""

# Load samples and counters
SAMPLE_REACH_NS = 450 * MS
"""A sample's load may stem from work this long before it."""
MISNAMED_NS = 300 * MS
"""For this long after its first listing, a process may be given the samples of an earlier one."""
ONE_READING_NS = 300 * MS
"""Long enough to hold a whole reading of the counters, or the end of a load sample."""
NOTHING_QUEUED_NS = 20 * MS
"""Queued copies follow each other at once, so this long without one shows that none is left."""

# The trace
STAY_COST_NS = 100 * US
"""About what a stay takes beyond its work."""
LONGEST_SWITCH_NS = 5 * MS
"""A switch takes about 0.1 ms. An engine that stands empty for longer has lost its resident, or records."""
DISORDER_NS = 50 * MS
"""Times may be out of order by less than this: hidden ones are blurred, and the clock's offset moves."""
LOSS_TOLD_WITHIN_NS = SECOND
"""A loss of records is reported by the drain after it."""
EVENT_ERROR_NS = 30 * US
"""Between a CUDA event's time as we place it and the trace's. The host sees an event a few µs late."""

# The driver's watchdog, by NVIDIA's sources
WATCHDOG_APART_NS = 6 * SECOND
"""It hands in work every 7 or 8 s, which may have to wait for its turn."""
WATCHDOG_WORK_NS = 2 * MS
"""That work is to write one word, so it needs less than a time slice."""

# WSL2, by Microsoft's sources
GUEST_SLACK_NS = 100 * MS
"""For the error between the two clocks, and for the driver's clearing up after a process."""
GUEST_EXIT_NS = 500 * MS
"""A process whose files we cannot see may go on for this long after it has closed the GPU."""
