"""Stage 3: the verdict. A job is exclusive on a GPU if no rule in `rules/` finds anything there.

rules/    one function for each code: `contended`, then `attribution` and `coverage`, which are unqualified
facts     all that a rule may read, from `window`, `roles`, `coverage`, `neighbours` and `copies`
decide    runs the rules, and is the only place that gives a verdict
"""
