"""`Arm`, `run` and `Runs`: the one loop over tasks, arms and seeds, and its grading."""
