"""How much of its time on the engine each process spent at work. See docs/internals/estimate.md.

`copy_load` first takes copies out of the device's load. `from_trace` then runs these, in order:

    switch_costs   how long a time slice is, and what a switch costs
    stay_patterns  what the lengths and the order of stays say by themselves
    pieces         stays, cut at the edges of the device's load samples
    probabilities  what happened inside each stay, given its context's `burst_model`
    estimate       the work to expect, also of `periodic` loads, made to match the device's load
    bounds         what is certain, with no model at all

`idle_tails` amends the estimate on a GPU that unloads idle contexts. Without a trace of switches,
`from_packets` splits packets and counters, and `slots.from_samples` the driver's samples.
"""
