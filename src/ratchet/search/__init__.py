"""How one search works: its state, its drawing, the actions of its policy, and its receipt."""
