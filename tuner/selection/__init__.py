"""Selects trials, retrains and calibrates them, registers the models and evaluates them."""
