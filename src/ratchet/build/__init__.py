"""Runs the notebooks with Papermill into the pages in reports/."""
