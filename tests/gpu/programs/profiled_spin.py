"""The self-timing kernel under torch.profiler: profiled_spin.py TRACE TRUTH."""

import json
import sys
from pathlib import Path

import torch
from torch.profiler import ProfilerActivity, profile

from gpuwitness.doctor.selftest.cuda import Spinner
from gpuwitness.units import MS

torch.cuda.init()
spinner = Spinner()
with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
    spinner.spin(100 * MS, kernels=4)
profiler.export_chrome_trace(sys.argv[1])
Path(sys.argv[2]).write_text(json.dumps(dict(zip(("busy_ns", "switched_out"), spinner.truth(), strict=True))))
