"""Recipes: what runs is decided by events. A recipe is one more composed node."""
