"""Studies: grids of runs that make up a table."""
