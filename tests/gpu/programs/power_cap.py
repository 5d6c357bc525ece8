"""Multiplies bf16 matrices for 3 s. Prints for how long the driver's own counter had it at the power cap."""

import time

import pynvml
import torch


def capped_ns():
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    return pynvml.nvmlDeviceGetViolationStatus(handle, pynvml.NVML_PERF_POLICY_POWER).violationTime


pynvml.nvmlInit()
a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
(a @ b).sum().item()
before_ns, end = capped_ns(), time.monotonic() + 3
while time.monotonic() < end:
    for _ in range(20):
        a @ b
    torch.cuda.synchronize()
print(capped_ns() - before_ns)
