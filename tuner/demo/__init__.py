"""A small run on synthetic images."""
