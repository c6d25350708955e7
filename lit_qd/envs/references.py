"""Returns that stand for 0 and 100 on a normalised scale."""

from dataclasses import dataclass


@dataclass(frozen=True)
class References:
    """A random policy's return, an expert's, and where the two figures come from."""

    low: float
    high: float
    origin: str

    def score(self, episode_return: float) -> float:
        return 100 * (episode_return - self.low) / (self.high - self.low)


# D4RL's published constants. They belong to its own files, and to no other data from these environments.
D4RL_REFERENCES = {
    "HalfCheetah": References(-280.178953, 12135.0, "D4RL"),
    "Hopper": References(-20.272305, 3234.3, "D4RL"),
    "Walker2d": References(1.629008, 4592.3, "D4RL"),
}
# DiveOff's (Osa and Harada 2024), for its files of the speed-capped tasks.
DIVEOFF_REFERENCES = {
    "Ant": References(-379.33, 2265.0, "DiveOff"),
    "HalfCheetah": References(-324.79, 1869.0, "DiveOff"),
    "Hopper": References(6.84, 1962.0, "DiveOff"),
    "Walker2d": References(-4.02, 2860.0, "DiveOff"),
}
