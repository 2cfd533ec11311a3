"""Turns hyperparameters into models."""
