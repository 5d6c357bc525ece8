"""The bars of each kind of lane, which `summary.bars` puts together."""
