"""Turns an endless stream of evidence into one snapshot after another, in bounded memory."""
