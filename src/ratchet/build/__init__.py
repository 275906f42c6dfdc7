"""Runs notebooks with Papermill, and makes their pages."""
