"""Immutable, validated descriptions of what a run will do."""
