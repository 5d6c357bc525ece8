"""The Unified Memory part of the report."""
