"""The algorithms, offline and online."""
