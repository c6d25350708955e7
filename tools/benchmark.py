#!/usr/bin/env python3
"""Time lit_qd through its command line and its Python API, beside its peers. Use an otherwise idle Linux machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import commands, simulation, updates

PARTS = {
    "ub": updates.ub,
    "learners": updates.learners,
    "small": updates.small,
    "startup": updates.startup,
    "devices": updates.devices,
    "simulation": simulation.simulation,
    "commands": commands.commands,
}


def main() -> None:
    listed = "\n".join(f"  {name:12}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=f"{__doc__}\n\n{listed}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default, all of them")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="the rows whose names begin so")
    args = parser.parse_args()
    if unknown := set(args.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    for name in args.parts or PARTS:
        print(f"\n{PARTS[name].__doc__}\n", flush=True)
        with tempfile.TemporaryDirectory() as root:
            PARTS[name](Path(root), lambda row: row.startswith(tuple(args.only)))


if __name__ == "__main__":
    main()
