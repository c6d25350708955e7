"""EDAC (An et al. 2021): soft actor-critic on the minimum of an ensemble whose action gradients are kept apart.

It is UB with one agent, who has nobody to differ from.
"""

from typing import Any

from lit_qd.learners.ub import UB


class EDAC(UB):
    """A single policy from logged data."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(num_agents=1, uniqueness_weight=0.0, actor_bonus=False, descriptors=None, **kwargs)
