"""The only importer of the cffi module. Everything above sees plain Python values."""
