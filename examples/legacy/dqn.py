"""DQN on CartPole-v0, as it was written for PARL 1.3. Run: fluidrl legacy dqn.py"""

import argparse
import collections
import random

import gym
import numpy as np
import paddle.fluid as fluid
import parl
from parl import layers
from parl.utils import logger

BATCH_SIZE = 32
WARM_UP = 200
SYNC_EVERY = 200


class QModel(parl.Model):
    def __init__(self, act_dim):
        self.fc1 = layers.fc(size=128, act="relu")
        self.fc2 = layers.fc(size=128, act="relu")
        self.fc3 = layers.fc(size=act_dim)

    def value(self, obs):
        return self.fc3(self.fc2(self.fc1(obs)))


class QAgent(parl.Agent):
    def __init__(self, algorithm, obs_shape, act_dim):
        self.obs_shape = list(obs_shape)
        self.act_dim = act_dim
        self.updates = 0
        super().__init__(algorithm)

    def build_program(self):
        self.pred_program = fluid.Program()
        self.learn_program = fluid.Program()
        with fluid.program_guard(self.pred_program):
            obs = layers.data(name="obs", shape=self.obs_shape, dtype="float32")
            self.value = self.alg.predict(obs)
        with fluid.program_guard(self.learn_program):
            obs = layers.data(name="obs", shape=self.obs_shape, dtype="float32")
            action = layers.data(name="act", shape=[1], dtype="int32")
            reward = layers.data(name="reward", shape=[], dtype="float32")
            next_obs = layers.data(name="next_obs", shape=self.obs_shape, dtype="float32")
            terminal = layers.data(name="terminal", shape=[], dtype="bool")
            self.cost = self.alg.learn(obs, action, reward, next_obs, terminal)

    def predict(self, obs):
        feed = {"obs": np.expand_dims(obs, 0).astype("float32")}
        value = self.fluid_executor.run(self.pred_program, feed=feed, fetch_list=[self.value])[0]
        return np.argmax(value[0])

    def sample(self, obs, epsilon):
        if np.random.rand() < epsilon:
            return np.random.randint(self.act_dim)
        return self.predict(obs)

    def learn(self, obs, act, reward, next_obs, terminal):
        if self.updates % SYNC_EVERY == 0:
            self.alg.sync_target()
        self.updates += 1
        feed = {
            "obs": obs.astype("float32"),
            "act": np.expand_dims(act, -1).astype("int32"),
            "reward": reward.astype("float32"),
            "next_obs": next_obs.astype("float32"),
            "terminal": terminal.astype("float32"),
        }
        return self.fluid_executor.run(self.learn_program, feed=feed, fetch_list=[self.cost])[0][0]


def evaluate(env, agent, episodes):
    total = 0.0
    for _ in range(episodes):
        obs, done = env.reset(), False
        while not done:
            obs, reward, done, _ = env.step(agent.predict(obs))
            total += reward
    return total / episodes


def train(env, test_env, agent, args):
    memory = collections.deque(maxlen=20000)
    best = -np.inf
    obs = env.reset()
    for step in range(1, args.steps + 1):
        action = agent.sample(obs, max(0.05, 1 - step / 3000))
        next_obs, reward, done, info = env.step(action)
        ended = done and not info.get("TimeLimit.truncated", False)
        memory.append((obs, action, reward, next_obs, ended))
        obs = env.reset() if done else next_obs
        if step > WARM_UP:
            batch = random.sample(memory, BATCH_SIZE)
            cost = agent.learn(*[np.array([row[i] for row in batch]) for i in range(5)])
        if args.episodes and step > WARM_UP and (step % 1000 == 0 or step == args.steps):
            score = evaluate(test_env, agent, args.episodes)
            logger.info(f"step {step} cost {cost:.4f} return {score:.1f}")
            best = max(best, score)
    print(f"updates {agent.updates} best return {best:.1f}")


def parse_arguments(steps):
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--episodes", type=int, default=5, help="of each evaluation")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    random.seed(args.seed)
    np.random.seed(args.seed)
    fluid.default_startup_program().random_seed = args.seed
    return args


def main():
    args = parse_arguments(steps=20000)
    env, test_env = gym.make("CartPole-v0"), gym.make("CartPole-v0")
    env.seed(args.seed)
    test_env.seed(args.seed + 1000)
    act_dim = env.action_space.n
    algorithm = parl.algorithms.DQN(QModel(act_dim), act_dim=act_dim, gamma=0.99, lr=0.001)
    train(env, test_env, QAgent(algorithm, env.observation_space.shape, act_dim), args)


if __name__ == "__main__":
    main()
