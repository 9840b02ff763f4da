"""Nearest-neighbour search, and the clusters and graphs that are built on it."""
