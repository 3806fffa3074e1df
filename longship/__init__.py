"""Call a learned model from an MPI simulation."""
