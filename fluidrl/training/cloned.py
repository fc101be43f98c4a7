"""A policy that was learned from a log, as the weights of another algorithm's default network."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np

from fluidrl.graph import Parameter

_POLICY = re.compile(r"alg\.model\.(?:actor\.)?((?:torso\.|head\.|log_std).*)")
# A policy without a spread of its own explores by about a tenth of each action's half range.
_LOG_STD = -2.3


def cloned_policy(
    saved: Mapping[str, np.ndarray], held: Mapping[str, Parameter]
) -> dict[str, np.ndarray]:
    """Its critics are left out, since they value another policy, in units of their own."""
    policy = {found[1]: x for path, x in saved.items() if (found := _POLICY.fullmatch(path))}
    weight, bias = policy["head.weight"], policy["head.bias"]
    log_std = policy.setdefault("log_std", np.full_like(bias, _LOG_STD))
    head = held.get("alg.model.actor.head.bias")
    if head is not None and head.shape == (2 * len(bias),):
        # SAC's head gives the spreads after the means.
        policy["head.weight"] = np.hstack([weight, np.zeros_like(weight)])
        policy["head.bias"] = np.concatenate([bias, log_std])
    named = {
        f"alg.model.{owner}{path}": x for path, x in policy.items() for owner in ("", "actor.")
    }
    return named | {path: x for path, x in saved.items() if not path.startswith("alg.")}
