"""Runs policies on the samples of a log, with no model."""
