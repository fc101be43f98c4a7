"""A model, an algorithm and an agent written by hand, which learn CartPole.

python examples/cartpole_dqn.py [SEED]
"""

import copy
import sys

import gymnasium as gym
import numpy as np

import fluidrl as fl
from fluidrl import layers

STEPS, WARM_UP, BATCH = 100_000, 1_000, 64


class QNet(fl.Model):
    def __init__(self, actions):
        self.first = layers.fc(size=64, act="relu")
        self.second = layers.fc(size=64, act="relu")
        self.head = layers.fc(size=actions)

    def value(self, obs):
        return self.head(self.second(self.first(obs)))


class DoubleDQN(fl.Algorithm):
    def __init__(self, model):
        self.model, self.target = model, copy.deepcopy(model)

    def predict(self, obs):
        return layers.argmax(self.model.value(obs), axis=1)

    def sample(self, obs, epsilon):
        greedy = self.predict(obs)
        anything = layers.sampling_id(layers.ones_like(self.model.value(obs)))
        return layers.where(layers.uniform_like(greedy) < epsilon, anything, greedy)

    def learn(self, obs, act, reward, next_obs, terminal):
        future = layers.pick(self.target.value(next_obs), self.predict(next_obs))
        goal = reward + (1.0 - terminal) * 0.99 * future
        goal.stop_gradient = True
        loss = layers.mse_loss(layers.pick(self.model.value(obs), act), goal)
        fl.optimizer.Adam(1e-3).minimize(loss)
        return loss


class CartAgent(fl.Agent):
    def build_program(self):
        self.predict_program = fl.Program()
        with fl.program_guard(self.predict_program):
            self.best = self.alg.predict(layers.data("obs", [4]))

        self.sample_program = fl.Program()
        with fl.program_guard(self.sample_program):
            epsilon = layers.data("epsilon", [1], append_batch_size=False)
            self.drawn = self.alg.sample(layers.data("obs", [4]), epsilon)

        self.learn_program = fl.Program()
        with fl.program_guard(self.learn_program):
            self.loss = self.alg.learn(
                layers.data("obs", [4]),
                layers.data("act", [], dtype="int64"),
                layers.data("reward", []),
                layers.data("next_obs", [4]),
                layers.data("terminal", []),
            )

    def predict(self, obs):
        return self.executor.run(self.predict_program, {"obs": obs[None]}, [self.best])[0][0]

    def sample(self, obs, epsilon):
        feed = {"obs": obs[None], "epsilon": epsilon}
        return self.executor.run(self.sample_program, feed, [self.drawn])[0][0]

    def learn(self, batch):
        return self.executor.run(self.learn_program, batch, [self.loss])[0][0]


def evaluate(agent, episodes=10):
    env, total = gym.make("CartPole-v1"), 0.0
    for episode in range(episodes):
        (obs, _), done = env.reset(seed=episode), False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(agent.predict(obs))
            total, done = total + reward, terminated or truncated
    return total / episodes


def main(seed=0):
    fl.seed(seed)
    rng, env = np.random.default_rng(seed), gym.make("CartPole-v1")
    agent = CartAgent(DoubleDQN(QNet(env.action_space.n)))
    agent.alg.model.sync_weights_to(agent.alg.target)
    replay = {
        name: np.zeros((STEPS, *data.shape[1:]), data.dtype)
        for name, data in agent.learn_program.feeds.items()
    }

    obs, _ = env.reset(seed=seed)
    for step in range(STEPS):
        act = agent.sample(obs, epsilon=max(0.05, 1 - step / 10_000))
        next_obs, reward, terminated, truncated, _ = env.step(act)
        # A time limit ends the episode, but the value of the next state still counts.
        for column, value in zip(
            replay.values(), (obs, act, reward, next_obs, terminated), strict=True
        ):
            column[step] = value
        obs = env.reset()[0] if terminated or truncated else next_obs

        if step >= WARM_UP:
            rows = rng.integers(step, size=BATCH)
            agent.learn({name: column[rows] for name, column in replay.items()})
        if step % 250 == 0:
            agent.alg.model.sync_weights_to(agent.alg.target)
        if step % 2_000 == 0:
            score = evaluate(agent)
            print(f"step {step}: mean return {score:.0f}")
            if score >= 475:
                break


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
