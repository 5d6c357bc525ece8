"""The terminal app behind `gpuwitness top`. Only `app` knows Textual; the rest turns snapshots into lines."""
