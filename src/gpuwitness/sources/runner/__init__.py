"""Runs the sources in child processes and merges what they say into one stream."""
