"""The terminal app behind `gpuwitness top`. Only `screen` knows curses; the rest turns snapshots into lines."""
