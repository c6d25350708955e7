"""The callbacks that make a fit a run, with a folder, checkpoints and results."""
