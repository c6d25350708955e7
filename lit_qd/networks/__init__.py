"""Networks, stacked along a leading axis so that a population runs as one. Nothing here knows Lightning."""
