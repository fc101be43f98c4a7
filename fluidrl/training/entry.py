"""`train` and `resume`, for one run or for a group of seeds."""

from __future__ import annotations

import functools
import os
from typing import Any

from fluidrl.errors import SettingsError
from fluidrl.training import api
from fluidrl.training.config import arrange
from fluidrl.training.keys import read_config
from fluidrl.training.studies.groups import is_group, resume_group, train_group


@functools.wraps(api.train)
def train(algorithm: Any = None, env: Any = None, *, seeds: Any = None, **keys: Any) -> Any:
    if seeds is None:
        return api.train(algorithm, env, **keys)
    if keys.pop("seed", None) is not None:
        raise SettingsError("Give seed for one run, or seeds for a group, but not both.")
    layer = arrange(read_config(keys.get("config")))
    given = algorithm or layer.get("algorithm"), env or layer.get("env")
    names = [
        x if isinstance(x, str) else getattr(x, "__name__", type(x).__name__)
        for x in given
        if x is not None
    ]
    out = keys.pop("out", None)
    return train_group(seeds, "-".join(names), out, {"algorithm": algorithm, "env": env, **keys})


@functools.wraps(api.resume)
def resume(run: str | os.PathLike[str], env: Any = None, **keys: Any) -> Any:
    return (
        resume_group(run, {"env": env, **keys}) if is_group(run) else api.resume(run, env, **keys)
    )
