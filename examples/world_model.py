"""Learn MinAtar Breakout inside a world model, and draw real and imagined play side by side.

python examples/world_model.py [--seed S] [--json]

It needs the `minatar` extra, and takes some minutes.
"""

import argparse
import json
import sys

import numpy as np

import fluidrl as fl
from fluidrl.agents.world import record_steps
from fluidrl.errors import FluidError
from fluidrl.training.recording import recording

ENV = "MinAtar/Breakout-v1"
# The background, and then the channels: paddle, ball, trail and bricks.
COLOURS = np.array([[16, 16, 24], [80, 200, 120], [255] * 3, [110] * 3, [230, 120, 60]], np.uint8)
ZOOM = 20


def picture(frame):
    top_channel = (frame * np.arange(1, 5)).max(axis=2)
    return np.pad(COLOURS[top_channel].repeat(ZOOM, 0).repeat(ZOOM, 1), [(4, 4), (4, 4), (0, 0)])


def draw(agent, path, seed, frames=200):
    """Real play on the left. On the right, what the model makes of the same actions.

    As in training, the model starts again from real frames after a rollout, or when a game ends.
    """
    settings = agent.settings
    real = record_steps(ENV, frames, agent.predict, frame_stack=settings.frame_stack, seed=seed)
    with recording(path, fps=6) as add:
        age = 0
        for row in range(frames):
            if age == 0:
                imagined = real.observations[[row]]
            imagined, _, lost = agent.world.predict(imagined, real.actions[[row]])
            add(np.hstack([picture(real.next_observations[row, -1]), picture(imagined[0, -1])]))
            age = 0 if real.ended[row] or lost[0] else (age + 1) % settings.rollout_steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="real steps; by default 100,000")
    parser.add_argument("--out", help="the run folder; by default a new one in runs/")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    options = parser.parse_args()

    # With no evaluation to choose a checkpoint, these are all the real steps that training sees.
    run = fl.train(
        "simple", ENV, seed=options.seed, steps=options.steps, out=options.out, eval_every=0
    )
    score = fl.evaluate(run, episodes=100, seed=500_000)
    gif = run / "rollouts.gif"
    draw(run.agent, gif, options.seed + 1)

    results = {
        "real_steps": run.summary["env_steps"],
        "real_return": score.mean_return,
        "gif": str(gif),
    }
    lines = [f"{name.replace('_', ' ')}: {value}" for name, value in results.items()]
    print(json.dumps(results) if options.json else "\n".join(lines))


if __name__ == "__main__":
    try:
        main()
    except FluidError as error:
        sys.exit(str(error))
