"""`python -m gpuwitness`."""

import os
import sys

# PYTHONPATH is meant for the job, so it comes last, unless gpuwitness itself was found on it.
given = {os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
if os.path.dirname(os.path.dirname(os.path.abspath(__file__))) not in given:
    sys.path.sort(key=given.__contains__)

from gpuwitness.cli import main  # noqa: E402

main()
