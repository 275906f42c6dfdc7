"""Runs policies on the samples of a log, with no live model."""
