"""A neighbour that holds a context and runs no kernel: neighbour.py MODE. It says "ready" once at work."""

import ctypes
import sys
import time
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

SIZE = c_size_t(256 << 20)
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if status := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} failed with status {status}")


def buffers():
    """Creates the context too. Returns the address on the GPU and that of pinned host memory."""
    device, context, on_gpu, on_host = c_int(), c_void_p(), c_uint64(), c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", byref(device), 0)
    call("cuCtxCreate_v2", byref(context), 0, device)
    call("cuMemAlloc_v2", byref(on_gpu), SIZE)
    call("cuMemAllocHost_v2", byref(on_host), SIZE)
    return on_gpu, on_host


def copies(direction, count, pause_s=0.0):
    on_gpu, on_host = buffers()
    target, source = (on_gpu, on_host) if direction == "HtoD" else (on_host, on_gpu)
    while True:
        for _ in range(count):
            call(f"cuMemcpy{direction}Async_v2", target, source, SIZE, None)
        yield
        time.sleep(pause_s)
        call("cuCtxSynchronize")


def allocations():
    buffers()
    while True:
        call("cuMemAlloc_v2", byref(block := c_uint64()), c_size_t(4 << 30))
        call("cuMemFree_v2", block)
        yield


def pauses(seconds):
    buffers()
    while True:
        yield
        time.sleep(seconds)


def jpeg_decoding():
    import torch
    from torchvision.io import decode_jpeg, encode_jpeg

    image = encode_jpeg(torch.randint(0, 256, (3, 1080, 1920), dtype=torch.uint8))
    while True:
        decode_jpeg([image] * 8, device="cuda")
        yield


def sleeping_pytorch():
    import torch

    square = torch.randn(1024, 1024, device="cuda")
    (square @ square).sum().item()
    yield
    time.sleep(3600)


MODES = {
    "copies-to-gpu": lambda: copies("HtoD", 4),
    "copies-from-gpu": lambda: copies("DtoH", 4),
    "queues-copies": lambda: copies("HtoD", 400, pause_s=2.0),
    "copies-now-and-then": lambda: copies("HtoD", 1, pause_s=0.25),
    "allocates": allocations,
    "decodes-jpeg": jpeg_decoding,
    "sleeps": lambda: pauses(3600),
    "sleeps-in-pytorch": sleeping_pytorch,
    "wakes": lambda: pauses(0.1),
}

if __name__ == "__main__":
    for number, _ in enumerate(MODES[sys.argv[1]]()):
        if number == 0:
            print("ready", flush=True)
