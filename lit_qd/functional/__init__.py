"""Maths: tensors in, tensors out."""
