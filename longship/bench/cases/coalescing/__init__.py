"""Joining the requests of several ranks, or of one thread, into one call."""
