"""Each function is one rule, and its name is its code. `gpuwitness.analysis.verdict.rule` has the form."""
