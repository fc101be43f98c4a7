"""Fill the Atari preset's replay by random play, and print how much memory that took."""

from __future__ import annotations

from contextlib import closing

import numpy as np
import psutil

from fluidrl.experience import Replay
from fluidrl.training.config import arrange, build_config, with_presets
from fluidrl.training.task import Task

ENV, FRAMES = "ALE/Breakout-v5", 100_000


def main() -> None:
    config = build_config(with_presets(arrange({"algorithm": "dqn"}), ENV))
    generator, process = np.random.default_rng(0), psutil.Process()
    with closing(Task(ENV).collector(config)) as collector:
        before = process.memory_info().rss
        replay = Replay(collector, FRAMES, {"action": ((), "int64")})
        while len(replay) < FRAMES:
            actions = generator.integers(collector.action_space.n, size=collector.num_envs)
            replay.add(collector.step(actions), {"action": actions})
        grown = process.memory_info().rss - before
    print(
        f"{len(replay):,} steps of {ENV}: the arrays hold {replay.nbytes / 1e6:.0f} MB, "
        f"and the process grew by {grown / 1e6:.0f} MB."
    )


if __name__ == "__main__":
    main()
