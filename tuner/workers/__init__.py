"""Runs tasks in worker processes, on this machine or on a Ray cluster.

Callers use `tasks`, `pool` and `scheduler`. The other modules implement the pool.
"""
