#!/usr/bin/env python3
"""A heated room for the tutorial: write its plant historian's export, or judge a run's controllers in it.

A step takes five minutes. The valve acts after a dead time and a lag. The walls, the occupants and the true weather are
hidden, and every sensor is noisy.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

DAY, START = 288, datetime(2025, 11, 1)
HOTTEST, FASTEST = 22.5, 15.0
TAGS = {"temp": "TT101.PV", "setpoint": "TIC101.SP", "outside": "TT900.PV", "radiator": "TT102.PV"}


class Rooms:
    """`count` rooms, each with weather and occupants of its own."""

    def __init__(self, count: int, seed: int) -> None:
        self.rng, self.count, self.steps = np.random.default_rng(seed), count, 0
        self.air, self.wall, self.weather = 18 + self.noise(0.3), 17.5 + self.noise(0.3), self.noise(3)
        self.occupants, self.heat, self.valve = np.zeros(count), np.full(count, 3.0), np.full(count, 30.0)
        self.pipe = [self.valve, self.valve]
        self.sense()

    def noise(self, spread: float) -> np.ndarray:
        return self.rng.normal(0, spread, self.count)

    def sense(self) -> None:
        self.time, self.hour = START + timedelta(minutes=5 * self.steps), self.steps % DAY / 12
        self.outside = 4 + self.weather + 3.5 * np.sin(2 * np.pi * (self.hour / 24 - 0.375))
        self.readings = {
            "temp": self.air + self.noise(0.05),
            "outside": self.outside + self.noise(0.1),
            "radiator": self.air + 4 * self.heat + self.noise(0.2),
            "setpoint": np.full(self.count, 21.0 if 6 <= self.hour < 20 else 18.0),
            "valve": self.valve,
        }

    def step(self, valve: np.ndarray) -> np.ndarray:
        """Returns the reward."""
        valve, setpoint, before = np.clip(valve, 0, 100), self.readings["setpoint"], self.valve
        self.pipe.append(valve)
        self.heat = self.heat + (10 * (self.pipe.pop(0) / 100) ** 0.9 - self.heat) / 4
        self.occupants = 0.95 * self.occupants + 0.05 * (0.9 if 8 <= self.hour < 17 else 0.1) + self.noise(0.06)
        to_wall = 0.5 * (self.air - self.wall)
        self.air = self.air + (self.heat + self.occupants - 0.18 * (self.air - self.outside) - to_wall) / 12
        self.wall = self.wall + (to_wall - 0.05 * (self.wall - self.outside)) / 120
        self.weather = 0.998 * self.weather + self.noise(3 * np.sqrt(1 - 0.998**2))
        self.valve, self.steps = valve, self.steps + 1
        self.sense()
        return -((self.air - setpoint) ** 2) - 0.02 * valve - 0.02 * np.abs(valve - before)


class PID:
    """The logged controller. It has too much integral action for the lag, so it overshoots."""

    def __init__(self) -> None:
        self.kp, self.ki, self.kd, self.trim, self.errors = 14.0, 1.6, 10.0, 0.0, (0.0, 0.0)

    def __call__(self, readings: dict[str, Any]) -> np.ndarray:
        error, (last, older) = readings["setpoint"] + self.trim - readings["temp"], self.errors
        self.errors = error, last
        move = self.kp * (error - last) + self.ki * error + self.kd * (error - 2 * last + older)
        return np.clip(readings["valve"] + np.clip(move, -FASTEST, FASTEST), 0, 100)


def export(steps: int = 30_500) -> Iterator[list[str]]:
    """The historian's rows, with gaps and sensor drop-outs. Operators retune each shift, and sometimes take over."""
    rng, room, pid, manual = np.random.default_rng(1), Rooms(1, 1), PID(), 0
    gaps = {step for first in rng.integers(500, steps - 500, 6) for step in range(first, first + rng.integers(10, 150))}
    blind_until = dict.fromkeys(TAGS, 0)
    yield ["Timestamp", *(f"{tag} [degC]" for tag in TAGS.values()), "TCV101.OP [%]", "TIC101.MODE"]
    for step in range(steps):
        if step % (DAY // 3) == 0:
            pid.trim, (pid.kp, pid.ki) = rng.normal(0, 0.25), np.exp(rng.normal(0, 0.2, 2)) * [14, 1.6]
        valve = pid(room.readings)
        if not manual and rng.random() < 1 / 300:
            manual, held = int(rng.integers(4, 20)), np.clip(room.valve + rng.normal(0, 12), 0, 100)
        mode = "MAN" if manual else "AUTO"
        if manual:
            valve, manual = room.valve + np.clip(held - room.valve, -FASTEST, FASTEST), manual - 1
        if rng.random() < 1 / 600:
            blind_until[str(rng.choice(["temp", "outside", "radiator"]))] = step + int(rng.integers(1, 5))
        cells = ["NaN" if step < blind_until[name] else f"{room.readings[name][0]:.2f}" for name in TAGS]
        if step not in gaps:
            yield [f"{room.time.isoformat()}Z", *cells, f"{valve[0]:.1f}", mode]
        room.step(valve.round(1))


def write(path: Path) -> None:
    with path.open("x", newline="") as file:
        csv.writer(file).writerows(export())


def judge(step: Callable[..., dict[str, Any]] | None, count: int = 100, days: int = 3) -> dict[str, float]:
    """The PID runs the first day while the controller only watches. With no `step`, the PID goes on."""
    rooms, pid, rows = Rooms(count, 123), PID(), []
    while rooms.steps < DAY * (days + 1):
        valve, before, setpoint = pid(rooms.readings), rooms.valve, rooms.readings["setpoint"]
        proposed = np.asarray(step(rooms.readings, time=rooms.time)["valve"]) if step else valve
        if rooms.steps < DAY:
            rooms.step(valve)
        else:
            rows.append((rooms.step(proposed), proposed, np.abs(proposed - before), rooms.air - setpoint, rooms.air))
    reward, energy, travel, warmth, air = np.array(rows).transpose(1, 0, 2)
    means = {"return": DAY * reward.mean(), "energy": energy.mean(), "travel": travel.mean(), "warmth": warmth.mean()}
    return means | {"too hot, %": 100 * (air > HOTTEST).mean(), "largest move": travel.max()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["write", "judge"])
    parser.add_argument("path", type=Path, help="a new CSV file to write, or the run to judge")
    args = parser.parse_args()
    if args.command == "write":
        if args.path.exists():
            parser.error(f"{args.path} exists already; choose another name, or delete it first")
        write(args.path)
        return

    import lit_qd

    population, rows = lit_qd.load_population(args.path), {"PID": judge(None)}
    rows |= {f"Agent {m}": judge(population.controller(m).step) for m in range(population.num_agents)}
    print(" " * 8, *(f"{title:>12}" for title in rows["PID"]))
    for name, figures in rows.items():
        print(f"{name:8}", *(f"{figure:12.2f}" for figure in figures.values()))


if __name__ == "__main__":
    main()
