"""Stage 1: takes in evidence as it comes, and settles time in steps. It draws no conclusion."""
