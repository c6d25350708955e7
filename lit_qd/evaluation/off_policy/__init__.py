"""Estimating returns from logs alone."""
