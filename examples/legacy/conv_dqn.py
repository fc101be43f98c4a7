"""A convolutional DQN on a game of its own, with the agent and the loop of dqn.py."""

import gym
import numpy as np
import parl
from dqn import QAgent, parse_arguments, train
from gym import spaces
from gym.envs.registration import register
from gym.utils import seeding
from parl import layers

SIZE = 8


class Catch(gym.Env):
    """Move a bat under a falling ball: 1 for a catch, -1 for a miss."""

    def __init__(self):
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(0, 255, (SIZE, SIZE), dtype=np.uint8)
        self.seed()

    def seed(self, seed=None):
        self.np_random, seed = seeding.np_random(seed)
        return [seed]

    def reset(self):
        self.row, self.column, self.bat = 0, self.np_random.randint(SIZE), SIZE // 2
        return self.screen()

    def step(self, action):
        self.bat = np.int(np.clip(self.bat + action - 1, 0, SIZE - 1))
        self.row += 1
        done = self.row == SIZE - 1
        reward = (1.0 if self.bat == self.column else -1.0) if done else 0.0
        return self.screen(), reward, done, {}

    def screen(self):
        pixels = np.zeros((SIZE, SIZE), np.uint8)
        pixels[self.row, self.column] = pixels[-1, self.bat] = 255
        return pixels


class ChannelFirst(gym.ObservationWrapper):
    def observation(self, observation):
        return observation[np.newaxis].astype(np.float)


class ConvModel(parl.Model):
    def __init__(self, act_dim):
        self.conv1 = layers.conv2d(num_filters=8, filter_size=3, padding=1, act="relu")
        self.conv2 = layers.conv2d(num_filters=16, filter_size=3, padding=1, act="relu")
        self.fc1 = layers.fc(size=64, act="relu")
        self.fc2 = layers.fc(size=act_dim)

    def value(self, obs):
        out = self.conv2(self.conv1(obs / 255.0))
        out = layers.pool2d(input=out, pool_size=2, pool_stride=2, pool_type="max")
        return self.fc2(self.fc1(layers.flatten(out, axis=1)))


if __name__ == "__main__":
    args = parse_arguments(steps=8000)
    register(id="Catch-v0", entry_point=Catch)
    env, test_env = ChannelFirst(gym.make("Catch-v0")), ChannelFirst(gym.make("Catch-v0"))
    env.seed(args.seed)
    test_env.seed(args.seed + 1000)
    algorithm = parl.algorithms.DQN(ConvModel(3), act_dim=3, gamma=0.95, lr=0.002)
    train(env, test_env, QAgent(algorithm, (1, SIZE, SIZE), 3), args)
