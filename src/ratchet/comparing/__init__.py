"""Paired verdicts: on any two runs, on a policy against best-of-N, and on a system's parts."""
