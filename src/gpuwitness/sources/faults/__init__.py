"""Page faults and migrations of a job, from NVIDIA's Unified Memory driver, with nothing loaded into the job.

The driver gives a process's events to whoever holds that process's descriptor of its device. `descriptors`
copies it, `uvm` makes a tracker of it, `events` reads the entries, and `source` follows the job's `members`.
"""

from typing import Literal

Mode = Literal["events", "count"]
UVM_DEVICE = "/dev/nvidia-uvm"
