"""A user's own HyperModel or build function as a search space."""
