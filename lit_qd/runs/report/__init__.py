"""Self-contained HTML pages: about one run, or comparing many."""
