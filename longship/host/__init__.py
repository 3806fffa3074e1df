"""The ModelHost process."""
