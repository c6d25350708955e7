#!/usr/bin/env python3
"""Film a run's agents side by side, and make a film strip. Takes the options of `lit-qd render`."""

import sys

from lit_qd.cli.main import main

if __name__ == "__main__":
    main(["render", *sys.argv[1:]])
