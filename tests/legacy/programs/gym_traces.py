"""Prints what seeded Gym and PARL utilities give, as JSON. It runs on both stacks.

To record again, with PARL 1.4.3: OLD_PYTHON gym_traces.py | tail -1 > ../recorded/gym_traces.json
"""

import json

import gym
import numpy as np
from gym import spaces, wrappers
from gym.utils import seeding
from parl import utils
from parl.env.continuous_wrappers import ActionMappingWrapper
from parl.env.vector_env import VectorEnv
from parl.utils.window_stat import WindowStat


def play(env, steps=40):
    """A summary of each step of a seeded run with random actions."""
    env.seed(3)
    env.action_space.seed(4)
    rows = [np.ravel(env.reset())]
    for _ in range(steps):
        obs, reward, done, info = env.step(env.action_space.sample())
        rows.append([np.sum(obs), reward, done, info.get("TimeLimit.truncated", -1)])
        if done:
            rows.append(np.ravel(env.reset()))
    return np.concatenate(rows)


def limited(name, steps):
    env = gym.make(name)
    env._max_episode_steps = steps
    return env


def heavier():
    env = gym.make("CartPole-v0").unwrapped
    env.gravity = 30.0
    return env


def mapped():
    env = ActionMappingWrapper(gym.make("Pendulum-v0"))
    env.action_space = spaces.Box(-1, 1, (1,))
    return env


def samples(space):
    space.seed(9)
    return np.concatenate([spaces.flatten(space, space.sample()) for _ in range(3)])


def replayed():
    np.random.seed(0)
    memory = utils.ReplayMemory(5, 2, 1)
    for step in range(7):
        memory.append([step, -step], [step / 2], step * 3, [step + 1, 0], step % 2)
    return np.concatenate([np.ravel(column) for column in memory.sample_batch(4)])


def vector():
    envs = VectorEnv([limited("CartPole-v0", 2), limited("CartPole-v0", 3)])
    for seed, env in enumerate(envs.envs):
        env.seed(seed)
    envs.reset()
    return np.concatenate([np.ravel(part) for _ in range(4) for part in envs.step([0, 1])[:3]])


def window():
    stat = WindowStat(3)
    return [[stat.add(x) or stat.mean, stat.min, stat.max] for x in (4, 1, 7, 9, 8)]


IDS = "CartPole-v0 CartPole-v1 MountainCar-v0 Pendulum-v0 Acrobot-v1 FrozenLake-v0 CliffWalking-v0"
piecewise = utils.PiecewiseScheduler([(0, 1.0), (3, 0.5), (5, 0.2), (6, 0.1)])
linear = utils.LinearDecayScheduler(2.0, 5)
traces = {name: play(gym.make(name)) for name in IDS.split()}
traces.update(
    limits=[gym.spec(name).max_episode_steps or 0 for name in IDS.split()],
    truncated=play(limited("Pendulum-v0", 7)),
    heavier=play(heavier()),
    mapped=play(mapped()),
    rescaled=play(wrappers.RescaleAction(gym.make("Pendulum-v0"), 0.0, 1.0)),
    clipped=play(wrappers.ClipAction(limited("Pendulum-v0", 9))),
    stacked=play(wrappers.FrameStack(gym.make("CartPole-v0"), 3)),
    flattened=play(wrappers.FlattenObservation(gym.make("FrozenLake-v0", is_slippery=False))),
    rewarded=play(wrappers.TransformReward(limited("CartPole-v0", 6), lambda r: -2 * r)),
    observed=play(wrappers.TransformObservation(gym.make("CartPole-v0"), np.abs)),
    box=samples(spaces.Box(np.array([-1.0, 0, -np.inf]), np.array([2.0, np.inf, np.inf]))),
    nested=samples(spaces.Dict({"b": spaces.Discrete(5), "a": spaces.Tuple([spaces.Discrete(3)])})),
    seeds=[seeding.np_random(seed)[0].rand() for seed in (0, 1, 2**40, 2**70)],
    gae=utils.calc_gae([1.0, 0, 2], np.array([0.5, 0.1, -1]), np.array([0.3]), 0.9, 0.8),
    softmax=utils.np_softmax(np.array([[1.0, 2, 4]])),
    entropy=utils.np_cross_entropy(np.array([[0.2, 0.8], [0.6, 0.4]]), np.array([[1], [0]])),
    schedules=[[piecewise.step(n), linear.step(n)] for n in (1, 2, 4, 1, 1)],
    replayed=replayed(),
    vector=vector(),
    window=window(),
)
print(json.dumps({name: np.round(np.ravel(x), 6).tolist() for name, x in traces.items()}))
