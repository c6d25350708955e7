"""Policies, by the kind of distribution they give."""

from lit_qd.networks.policies.base import Policy, UniformPolicy
from lit_qd.networks.policies.categorical import BypassPolicy, CategoricalPolicy, OffsetCategoricalPolicy
from lit_qd.networks.policies.direct import LatentPolicy, NoisyPolicy, PlainPolicy
from lit_qd.networks.policies.residual import CategoricalResidualPolicy, GaussianResidualPolicy
from lit_qd.networks.policies.squashed import FixedOffsetPolicy, GaussianPolicy, LearnedOffsetPolicy

__all__ = [
    "POLICIES",
    "BypassPolicy",
    "CategoricalPolicy",
    "CategoricalResidualPolicy",
    "FixedOffsetPolicy",
    "GaussianPolicy",
    "GaussianResidualPolicy",
    "LatentPolicy",
    "LearnedOffsetPolicy",
    "NoisyPolicy",
    "OffsetCategoricalPolicy",
    "PlainPolicy",
    "Policy",
    "UniformPolicy",
]

# The kinds that a checkpoint may name.
POLICIES: dict[str, type[Policy]] = {name: globals()[name] for name in __all__ if name not in ("POLICIES", "Policy")}
