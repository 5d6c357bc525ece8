"""Profiles 50 calls of one function with jax.profiler: profiled_jax.py FOLDER."""

import sys

import jax

step = jax.jit(jax.numpy.sin)
x = step(jax.numpy.ones(1 << 20)).block_until_ready()
with jax.profiler.trace(sys.argv[1], create_perfetto_trace=True):
    for _ in range(50):
        x = step(x)
    x.block_until_ready()
