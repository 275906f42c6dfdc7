"""Exclusion against best-of-N: on a live model, and on a log."""
