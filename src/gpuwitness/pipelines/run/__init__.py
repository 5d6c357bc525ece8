"""Runs a job under the observer."""
