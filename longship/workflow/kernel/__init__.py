"""A deterministic step from state and event to state and commands. It does no I/O, reads no clock
and runs no user's code, so that replaying a journal's events rebuilds it exactly.
"""
