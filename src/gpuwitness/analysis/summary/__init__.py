"""Stage 4: fills the result types. It decides nothing."""
