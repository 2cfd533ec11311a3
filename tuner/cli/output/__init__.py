"""Renders the results of commands to the terminal and to output files."""
