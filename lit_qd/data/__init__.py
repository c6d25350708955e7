"""Datasets, their readers and writers, and the two DataModules."""
