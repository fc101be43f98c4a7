"""IMPALA in PARL 1.3's style: remote actors, a sampling thread for each, and a reader queue.

fluidrl legacy examples/legacy/remote_impala.py
"""

import argparse
import collections
import queue
import threading

import gym
import numpy as np
import paddle.fluid as fluid
import parl
from parl import layers
from parl.env.vector_env import VectorEnv

ENVS, STEPS = 8, 32


class Model(parl.Model):
    def __init__(self):
        self.actor = [layers.fc(size=64, act="tanh"), layers.fc(size=2)]
        self.critic = [layers.fc(size=64, act="relu"), layers.fc(size=1)]

    def policy(self, obs):
        return self.actor[1](self.actor[0](obs))

    def value(self, obs):
        return layers.squeeze(self.critic[1](self.critic[0](obs)), axes=[1])


class Agent(parl.Agent):
    def __init__(self, batches=None):
        algorithm = parl.algorithms.IMPALA(
            Model(),
            sample_batch_steps=STEPS,
            gamma=0.98,
            vf_loss_coeff=0.5,
            clip_rho_threshold=1.0,
            clip_pg_rho_threshold=1.0,
        )
        super().__init__(algorithm)
        if batches:
            self.reader.decorate_tensor_provider(batches)
            self.reader.start()

    def build_program(self):
        self.sample_program, self.learn_program = fluid.Program(), fluid.Program()
        with fluid.program_guard(self.sample_program):
            self.sampled = self.alg.sample(layers.data(name="obs", shape=[4], dtype="float32"))
        with fluid.program_guard(self.learn_program):
            inputs = [
                layers.data(name="obs", shape=[4], dtype="float32"),
                layers.data(name="actions", shape=[], dtype="int64"),
                layers.data(name="logits", shape=[2], dtype="float32"),
                layers.data(name="rewards", shape=[], dtype="float32"),
                layers.data(name="dones", shape=[], dtype="float32"),
            ]
            self.reader = fluid.layers.create_py_reader_by_data(capacity=1, feed_list=inputs)
            losses, _ = self.alg.learn(*fluid.layers.read_file(self.reader), 2e-3, -0.001)
            self.loss = losses.total_loss

    def sample(self, obs):
        feed = {"obs": np.array(obs, "float32")}
        return self.fluid_executor.run(self.sample_program, feed, list(self.sampled))

    def learn(self):
        return self.fluid_executor.run(self.learn_program, fetch_list=[self.loss])[0]


@parl.remote_class
class Actor:
    def __init__(self):
        self.envs = VectorEnv([gym.make("CartPole-v0") for _ in range(ENVS)])
        self.obs, self.scores, self.agent = self.envs.reset(), np.zeros(ENVS), Agent()

    def set_weights(self, weights):
        self.agent.set_weights(weights)

    def sample(self):
        rows, finished = [], []
        for _ in range(STEPS):
            actions, logits = self.agent.sample(self.obs)
            next_obs, rewards, dones, _ = self.envs.step(actions)
            rows.append((self.obs, actions, logits, 0.1 * np.array(rewards), dones))
            self.obs = next_obs
            self.scores += rewards
            finished.extend(self.scores[dones])
            self.scores[dones] = 0
        # Each environment's trajectory in one piece.
        columns = [np.concatenate(np.swapaxes(column, 0, 1)) for column in zip(*rows, strict=True)]
        return [c if c.dtype == np.int64 else c.astype("float32") for c in columns], finished


class Learner:
    def __init__(self, actors):
        self.samples, self.scores = queue.Queue(maxsize=1), collections.deque(maxlen=20)
        self.agent = Agent(self.batches)
        self.weights = self.agent.get_weights()
        parl.connect("localhost:8010")
        for _ in range(actors):
            threading.Thread(target=self.run_actor, daemon=True).start()

    def batches(self):
        while True:
            yield self.samples.get()

    def run_actor(self):
        actor = Actor()
        while True:
            actor.set_weights(self.weights)
            batch, finished = actor.sample()
            self.scores.extend(finished)
            self.samples.put(batch)

    def step(self):
        self.agent.learn()
        self.weights = self.agent.get_weights()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--updates", type=int, default=1500)
    args = parser.parse_args()
    learner = Learner(args.actors)
    for update in range(1, args.updates + 1):
        learner.step()
        if update % 25 == 0:
            score = np.mean(list(learner.scores))
            print(f"update {update} score {score:.1f}")
            if score >= 150:
                break
