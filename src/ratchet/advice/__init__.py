"""Chooses the policy or the cascade that gives most for the money."""
