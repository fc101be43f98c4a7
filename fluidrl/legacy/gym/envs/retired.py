"""Which of today's environments stands for an old id."""

from __future__ import annotations

import re
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from fluidrl.errors import import_extra, nearest_match

_ATARI_ID = re.compile(r"([A-Za-z0-9]+?)(-ram)?(Deterministic|NoFrameskip)?-v([04])")
# What the successor needs in order to have the old rules and observations.
_OLD_SETTINGS: dict[str, dict[str, Any]] = {
    "Ant-v4": {"use_contact_forces": True},
    "Blackjack-v1": {"sab": False},
}
# It is registered, but refuses to run on MuJoCo 3.
_UNUSABLE = {"Pusher-v4"}


def successor(env_id: str) -> tuple[EnvSpec, dict[str, Any], int | None]:
    """Gymnasium's entry for an id of any age, with the arguments and step limit to use."""
    name, _, version = env_id.rpartition("-v")
    later = [
        spec
        for spec in gymnasium.registry.values()
        if version.isdigit() and spec.id.rpartition("-v")[0] == name and _is_usable(spec)
        if (spec.version or 0) >= int(version)
    ]
    if later and not str(later[0].entry_point).startswith("ale_py"):
        spec = min(later, key=lambda spec: spec.version or 0)
        old_settings = {} if spec.id == env_id else _OLD_SETTINGS.get(spec.id, {})
        return spec, {**spec.kwargs, **old_settings}, spec.max_episode_steps
    if (match := _ATARI_ID.fullmatch(env_id)) or env_id.startswith("ALE/"):
        _register_atari(env_id)
        if match and f"ALE/{match[1]}-v5" in gymnasium.registry:
            return _atari(*match.groups())
    if exact := gymnasium.registry.get(env_id):
        return exact, dict(exact.kwargs), exact.max_episode_steps
    raise gymnasium.error.UnregisteredEnv(_unknown(env_id))


def _unknown(env_id: str) -> str:
    return (
        f"No environment has the id {env_id!r}, in Gymnasium or through gym.register."
        f"{nearest_match(env_id, gymnasium.registry)}"
    )


def _is_usable(spec: EnvSpec) -> bool:
    """Gymnasium keeps the ids that needed mujoco-py, as functions that only raise."""
    raises = getattr(spec.entry_point, "__module__", "") == "gymnasium.envs"
    return not raises and spec.id not in _UNUSABLE


def _register_atari(env_id: str) -> None:
    try:
        ale = import_extra("ale_py", "atari")
    except ImportError as error:
        raise gymnasium.error.UnregisteredEnv(
            f"{_unknown(env_id)} If it is an Atari game: {error}"
        ) from None
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)


def _atari(game: str, ram: Any, timing: Any, version: str) -> tuple[EnvSpec, dict[str, Any], int]:
    spec = gymnasium.registry[f"ALE/{game}-v5"]
    # A skip of four would hide the lasers, which blink.
    skip = 3 if game == "SpaceInvaders" else 4
    frameskip, limit = {
        None: ((2, 5), 10_000 if version == "0" else 100_000),
        "Deterministic": (skip, 100_000),
        "NoFrameskip": (1, skip * 100_000),
    }[timing]
    settings = {
        "obs_type": "ram" if ram else "rgb",
        "frameskip": frameskip,
        "repeat_action_probability": 0.25 if version == "0" else 0.0,
        "max_num_frames_per_episode": None,
    }
    return spec, {**spec.kwargs, **settings}, limit
