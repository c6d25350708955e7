#!/usr/bin/env python3
"""Write made-up logs of a heated tank, as a spreadsheet would save them, for the tutorial to work on."""

import argparse
import csv
from pathlib import Path

import numpy as np

BATCHES, MINUTES = 300, 100
HEADER = ["Batch", "Minute", "Level mm", "Temperature K", "Dye", "Supply V", "Valve %", "Heater kW", "Profit", "Alarm"]


def batch(number: int, generator: np.random.Generator) -> list[list[object]]:
    """An operator holds a level of their own liking, and about the right temperature. An overflow ends the batch."""
    level, temperature, dye = generator.uniform(1000, 3000), generator.uniform(300, 340), 0.002
    liked_level, liked_temperature = generator.uniform(1500, 3700), generator.normal(345, 8)
    rows: list[list[object]] = []
    for minute in range(MINUTES):
        valve = np.clip(level / 70 + (liked_level - level) / 30 + generator.normal(0, 12), 0, 100)
        heater = np.clip(10 + (liked_temperature - temperature) / 2 + generator.normal(0, 4), 0, 30)
        readings = [round(level), round(temperature, 2), round(dye, 6), 230, round(valve, 1), round(heater, 2)]
        temperature += 0.5 * heater - (temperature - 290) * (0.05 + valve / 1500)
        level += 7 * valve - 0.1 * level + generator.normal(0, 10)
        dye += 0.1 * (6 / level - dye)
        profit = 900 * np.exp(-(((temperature - 350) / 12) ** 2)) * min(level / 2000, 1) - 8 * heater
        rows.append([number, minute, *readings, round(profit, 2), "TRUE" if level > 4000 else "FALSE"])
        if level > 4000:
            break
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a new CSV file")
    if (output := parser.parse_args().output).exists():
        parser.error(f"{output} exists already; choose another name, or delete it first")
    generator = np.random.default_rng(0)
    rows = [row for number in range(BATCHES) for row in batch(number, generator)]
    with output.open("x", encoding="utf-8-sig", newline="") as file:
        cells = ([str(cell).replace(".", ",") for cell in row] for row in rows)
        csv.writer(file, delimiter=";").writerows([["Tank 3"], HEADER, *cells])


if __name__ == "__main__":
    main()
