"""Making environments, and the reference returns that scores are measured against."""
