"""Joins files to the analysis."""
