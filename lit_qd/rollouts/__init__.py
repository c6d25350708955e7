"""Stepping environments: playing episodes, recording them, and the built-in datasets."""
