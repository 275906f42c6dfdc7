"""Certifies an error rate, and finds how sure an answer must be to keep to it."""
