"""The verdict. A job is exclusive if no rule in `rules/` finds anything. README.md has the terms."""
