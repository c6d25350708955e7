"""Learners that collect their own data."""
