"""Measuring a population."""
