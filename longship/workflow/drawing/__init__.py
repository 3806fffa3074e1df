"""Pictures of graphs. A drawing is made from a graph, and written by a writer that knows none."""
