"""The parts of `benchmark.py`. Each prints one Markdown table."""
