"""One rank of a launch. All compute on the first GPU at once, which NCCL would refuse, so it uses Gloo."""

import torch
from torch import distributed

distributed.init_process_group("gloo")
matrix = torch.rand(4096, 4096, device="cuda:0")
for _ in range(10):
    distributed.barrier()
    for _ in range(20):
        matrix @ matrix
    torch.cuda.synchronize()
distributed.barrier()
distributed.destroy_process_group()
