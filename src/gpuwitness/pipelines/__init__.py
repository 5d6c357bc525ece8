"""Joins sources or stored files to the analysis: a package for each use."""
