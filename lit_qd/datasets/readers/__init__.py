"""One reader for each format. Each returns a `Log` and leaves the checking to `assemble`."""
