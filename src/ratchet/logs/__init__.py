"""Reads the sample logs of other tools, and plays a log as a model."""
