"""Learn to swing a pendulum up from a log of random pushes, with no environment to train in.

python examples/learn_from_log.py
"""

import gymnasium as gym
import numpy as np

import fluidrl as fl

env, rows = gym.make("Pendulum-v1"), []
env.action_space.seed(0)
for episode in range(100):
    observation, _ = env.reset(seed=episode)
    for _ in range(200):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, terminated, truncated))
        observation = following

keys = "observations", "actions", "rewards", "terminals", "timeouts"
log = {key: np.array(column) for key, column in zip(keys, zip(*rows, strict=True), strict=True)}

run = fl.train("iql", data=log)
print("the log's mean return:", log["rewards"].sum() / 100)
print("iql's:", fl.evaluate(run, env, episodes=50).mean_return)
