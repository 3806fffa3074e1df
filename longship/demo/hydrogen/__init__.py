"""Hydrogen flames whose chemistry is learned as they burn. See docs/guides/models/learning.md.

The chemistry needs Cantera, and the committee needs torch.
"""
