"""How a run works: its loop over tasks, arms and seeds, its scheduler, and its workers."""
