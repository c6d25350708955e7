"""Learners that train on logged data, one to a file."""
