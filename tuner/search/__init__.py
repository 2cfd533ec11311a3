"""Hyperband: which configuration trains next, and for how long."""
