#!/usr/bin/env python3
"""Compare the coverage of datasets from one environment: a table, an embedding, entropy curves and occupancy maps."""

import argparse
import sys

import lit_qd


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="explorers' run folders, or other datasets")
    parser.add_argument("--labels", nargs="+", help="a name for each")
    parser.add_argument("-o", "--output", default="coverage", help="the folder for the pictures (default: coverage)")
    try:
        results = lit_qd.coverage(**vars(parser.parse_args()))
    except lit_qd.InputError as error:
        sys.exit(f"error: {error}")
    for name, measures in results["datasets"].items():
        shown = {key.removeprefix("coverage_"): value for key, value in measures.items() if key.startswith("coverage_")}
        print(f"{name}:", ", ".join(f"{key} {'undefined' if x is None else f'{x:.4g}'}" for key, x in shown.items()))
    print(*results["pictures"].values(), sep="\n")


if __name__ == "__main__":
    main()
