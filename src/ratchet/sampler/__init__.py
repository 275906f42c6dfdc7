"""The token tree: drawing from it, excluding from it, ranking it and enumerating it."""
