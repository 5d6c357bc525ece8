"""The terminal app behind `gpuwitness top`. `screen` alone knows curses, and the rest makes lines."""
