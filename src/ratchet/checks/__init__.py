"""Checks of a set-up, before money is spent."""
