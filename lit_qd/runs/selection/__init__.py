"""Choosing an agent by a few real trials."""
