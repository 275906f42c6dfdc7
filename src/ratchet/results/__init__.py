"""What a run returns: its graded searches, their tables and comparisons, and their files."""
