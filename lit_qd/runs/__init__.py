"""Acting on finished runs."""
