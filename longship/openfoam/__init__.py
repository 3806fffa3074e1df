"""Finds OpenFOAM, and compiles the adapter in native/openfoam against it."""
