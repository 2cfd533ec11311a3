"""Turns files into a `Dataset`, in stages: sources, labels, decoding, duplicates, splits."""
