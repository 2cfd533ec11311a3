"""Trains one model for one epoch, in a worker."""
