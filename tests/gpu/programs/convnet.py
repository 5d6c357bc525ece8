"""Trains a small network on batches from pinned memory: convnet.py SECONDS [LOCK_FILE]."""

import fcntl
import os
import sys
import time

import torch
from torch import nn


def train(seconds):
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model, batch = nn.Sequential(*layers).cuda(), torch.randn(64, 3, 128, 128).pin_memory()
    end = None
    while end is None or time.monotonic() < end:
        loss = model(batch.cuda(non_blocking=True)).square().mean()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
                parameter.grad = None
        loss.item()
        end = end or time.monotonic() + seconds


if sys.argv[2:]:
    fcntl.flock(os.open(sys.argv[2], os.O_RDONLY), fcntl.LOCK_EX)
    time.sleep(0.4)  # the driver lists the last holder of the lock for a little longer
train(float(sys.argv[1]))
