"""Runs one of the jobs beside this file on Stable-Baselines3 or SBX: peer.py LIBRARY JOB SEED.

The last line printed is JSON, with the mean return of the last 20 training episodes.
"""

import importlib
import json
import sys
import tomllib
from pathlib import Path

from stable_baselines3.common.env_util import make_vec_env

# The peers' names for fluidrl's settings.
NAMES = {
    "train_every": "train_freq",
    "updates_per_train": "gradient_steps",
    "target_every": "target_update_interval",
    "epsilon_end": "exploration_final_eps",
    "rollout_steps": "n_steps",
    "epochs": "n_epochs",
    "clip": "clip_range",
    **{
        name: name
        for name in (
            *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma"),
            *("gae_lambda", "tau", "exploration_fraction"),
        )
    },
}


def main(library, job, seed):
    config = tomllib.loads((Path(__file__).parent / f"{job}.toml").read_text())
    settings = config["settings"]
    model = getattr(importlib.import_module(library), job.upper())(
        "MlpPolicy",
        make_vec_env(config["env"], settings.get("num_envs", 1), seed=int(seed)),
        policy_kwargs={"net_arch": settings["hidden_sizes"]},
        seed=int(seed),
        **{NAMES[name]: value for name, value in settings.items() if name in NAMES},
    )
    model.learn(config["steps"])
    returns = [episode["r"] for episode in model.ep_info_buffer][-20:]
    print(json.dumps({"return": sum(returns) / len(returns)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
