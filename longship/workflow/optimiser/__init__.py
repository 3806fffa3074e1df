"""Optimisation algorithms and their pool, inside the process that the loop keeps for them."""
