"""Runs a real model in steps: model.py NAME train|infer BATCH PAUSE_SECONDS SECONDS."""

import sys
import time

import torch
import torchvision

name, mode, size, pause_s, seconds = *sys.argv[1:3], int(sys.argv[3]), *map(float, sys.argv[4:6])
model, batch = torchvision.models.get_model(name).cuda(), torch.randn(size, 3, 224, 224, device="cuda")
optimiser, deadline = torch.optim.AdamW(model.train(mode == "train").parameters()), None
while not deadline or time.monotonic() < deadline:
    with torch.set_grad_enabled(mode == "train"), torch.autocast("cuda"):
        loss = model(batch).float().square().mean()
    if mode == "train":
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    loss.item()
    deadline = deadline or time.monotonic() + seconds
    time.sleep(pause_s)
