"""A premixed flame whose reaction rate comes from a trained network. See docs/tutorials/demo.md."""

# Begins each line that rank 0 writes for the command to show.
MARK = "longship-demo "
