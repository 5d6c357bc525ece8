"""Activities as one array, with a row for each of these columns of the record."""

START, END, OPERATION, NAME, COUNTS, GRID, BLOCK, LAUNCH = range(8)
"""`NAME` is a number. `COUNTS` is 1 for an activity that starts in the report's period."""
