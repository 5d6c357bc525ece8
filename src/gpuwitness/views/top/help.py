"""The help screen's text. It fits 80 by 24."""

HELP = """\
Keys
  up down j k   select a process; also page up, page down, home and end
  left right    sort by another column       r       reverse the order
  /             filter, as in: gpu1 python   escape  drop the filter
  space p       pause                        q       quit

Columns
  LOAD%   the share of the interval in which the process was at work
  RANGE   the truth lies in here; shown if it is more than 2 points wide
  GPU-S   seconds of work since top started
  SW/S    how often a second it came on to the GPU
  IN      its Slurm job, Kubernetes pod or container
  ?       unknown, which is not the same as zero

Evidence
  traced   every context switch was seen
  sampled  only the driver's samples, which often name the wrong process

Rows in brackets are not one named process: other users' (only root can tell
them apart), those outside this container, and the time lost in switching.
"""
