"""A model as a seeded stream of draws: the `Model` protocol, the store, and what draws cost."""
