"""Warnings of work that is lost: keys that a run never reads, and steps that teach nothing."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium.spaces import Discrete

from fluidrl.agents.builtin import BuiltinAgent
from fluidrl.agents.recurrence import cell_kind
from fluidrl.loop.calls import Call
from fluidrl.loop.nodes import Block, Increment
from fluidrl.training.config import RunConfig, arrange, build_config, with_presets

# While a setting has this value, those after it are not read.
_SWITCHED_OFF_BY = [
    ("prioritized", False, "priority_alpha priority_beta"),
    ("her", False, "her_goals"),
    ("recurrent", "none", "recurrent_size sequence_length burn_in"),
    ("exploration", "epsilon", "temperature_start temperature_end"),
    ("exploration", "boltzmann", "epsilon_start epsilon_end epsilon_persistence"),
    ("loss", "clip", "kl_target"),
    ("loss", "kl", "clip anneal_clip"),
    ("entropy_weight", 0, "anneal_entropy_weight"),
    ("learn_alpha", False, "target_entropy_per_dim target_entropy_share"),
    ("noisy", False, "noise_sigma"),
    ("distributional", False, "atoms value_min value_max"),
    ("target_noise", 0, "target_noise_clip"),
    ("trust_region", False, "trust_region_limit average_decay"),
    ("replay_updates", 0, "replay_trajectories"),
]


def warn_of_unused(given: Mapping[str, Any], config: RunConfig, agent: Any, env_name: str) -> None:
    """`given` is the arranged layer of what the user wrote, without presets."""
    chosen = _chosen(given, config, env_name)
    for names, reason in _unread(config, agent):
        if named := [name for name in names.split() if name in chosen]:
            verb = "has" if len(named) == 1 else "have"
            warnings.warn(f"{' and '.join(named)} {verb} no effect {reason}.", stacklevel=3)


def _chosen(given: Mapping[str, Any], config: RunConfig, env_name: str) -> set[str]:
    values = {**given, **given["settings"]}
    usual = [
        {field.name: field.default for field in dataclasses.fields(source)}
        for source in (config, config.settings)
    ]
    # A stored or listed config spells out every setting, the preset's among them.
    if "algorithm" in given and given["settings"].keys() >= config.settings.to_mapping().keys():
        bare = {key: values[key] for key in ("algorithm", "actors", "recurrent") if key in values}
        preset = build_config(with_presets(arrange(bare), env_name)).to_mapping()
        usual += [preset, preset["settings"]]
    plain = [{key: _listed(value) for key, value in table.items()} for table in usual]
    return {key for key in values if all(table.get(key, ...) != values[key] for table in plain)}


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _unread(config: RunConfig, agent: Any) -> Iterator[tuple[str, str]]:
    if not config.own_agent:
        yield from _unread_settings(config, agent)
    if not config.eval_every:
        yield "eval_episodes eval_max_steps eval_env", "while eval_every is 0"
    if not config.actors:
        yield "actor_timeout", "without actors"


def _unread_settings(config: RunConfig, agent: BuiltinAgent) -> Iterator[tuple[str, str]]:
    settings = config.settings
    for name, value, others in _SWITCHED_OFF_BY:
        if getattr(settings, name, None) == value:
            yield others, f"while {name} is {str(value).lower()}"
    if getattr(settings, "loss", None) == "q" and isinstance(agent.action_space, Discrete):
        of_ppo = "clip anneal_clip kl_target value_clip value_weight normalize_advantages"
        yield f"{of_ppo} entropy_weight anneal_entropy_weight", "while loss is q"
    else:
        yield "imagined_epsilon real_epsilon", "on PPO's loss"
    if settings.optimizer != "adamw":
        yield "weight_decay", "unless optimizer is adamw"
    if getattr(settings, "noisy", False) and agent.explores_by_noise:
        amounts = "epsilon_start epsilon_end temperature_start temperature_end"
        yield f"exploration exploration_fraction {amounts}", "while noisy is true"
    if agent.has_own_model:
        # A memory and pg's baseline are built beside the user's model.
        builds = cell_kind(settings) or getattr(agent.alg, "baseline", None) is not None
        shape = "dueling shared_torso noise_sigma atoms quantiles critics"
        shape += "" if builds else " hidden_sizes activation layer_norm"
        yield shape, "on a model that you pass"
    if agent.has_own_model or not agent.encoder.image_shapes:
        yield "conv_filters conv_sizes conv_strides", "but on the default network's images"
    if settings.normalize_observations and not agent.encoder.normalizers:
        yield "normalize_observations", "on images and discrete observations"
    if not agent.encoder.image_shapes:
        yield "normalize_images", "without images"
    if not agent.decoder.continuous:
        yield "advantage_samples target_entropy_per_dim", "on discrete actions"
    else:
        yield "target_entropy_share", "on continuous actions"


def no_update_warning(config: RunConfig, loop: Any, title: str, steps: int) -> str | None:
    """What to say of a run whose count of updates did not move in `steps`."""
    if not config.own_agent:
        settings = config.settings.to_mapping()
        names = ("learning_starts", "train_every", "rollout_steps", "num_envs")
        waits = ", ".join(f"{name}={settings[name]:,}" for name in names if name in settings)
    elif places := list(_blocks_around_updates(loop.recording.root)):
        waits = "; ".join(dict.fromkeys(f"loop.learn runs {x}" for x in places))
    elif any(isinstance(node, Call) for node in loop.recording.root.leaves()):
        return None  # its own functions may do the learning
    else:
        return (
            f"{title} counted no update in {steps:,} steps: its build_loop never calls loop.learn. "
            "Run the program that trains with loop.learn."
        )
    return (
        f"{title} made no update in {steps:,} steps, so it learned nothing from them. "
        f"Raise steps, or lower what an update waits for: {waits}."
    )


def _blocks_around_updates(block: Block, labels: tuple[str, ...] = ()) -> Iterator[str]:
    for node in block.body:
        if isinstance(node, Block):
            yield from _blocks_around_updates(node, labels + (node.label,) * (not node.always_runs))
        elif isinstance(node, Increment):
            yield ", ".join(labels)
