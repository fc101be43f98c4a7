"""Agents whose checkpoints the tests restore. It runs on both stacks.

To write the samples again, with PARL 1.3.1 and then with 1.4.3:
    OLD_PYTHON saved_agents.py ../recorded/checkpoints
"""

import json
import os
import sys

import numpy as np
import paddle.fluid as fluid
import parl
from parl import layers


class Deep(parl.Model):
    """Twelve dense layers. Ten have one shape, so only their order tells them apart."""

    shape = (3,)

    def __init__(self, width=4, depth=11):
        self.hidden = [layers.fc(size=width, act="tanh") for _ in range(depth)]
        self.head = layers.fc(size=2)

    def value(self, obs):
        for layer in self.hidden:
            obs = layer(obs) * 1.5
        return self.head(obs)


class Seeing(parl.Model):
    """Convolutions, batch norm, a missing bias and names of its own."""

    shape = (1, 5, 5)

    def __init__(self):
        self.conv1 = layers.conv2d(num_filters=2, filter_size=2)
        self.norm1 = layers.batch_norm(act="tanh")
        self.conv2 = layers.conv2d(num_filters=2, filter_size=2, bias_attr=False)
        self.norm2 = layers.batch_norm(act="tanh")
        self.dense = layers.fc(size=3, act="tanh", param_attr=fluid.ParamAttr(name="dense_w"))
        self.head = layers.fc(size=2, name="head")

    def value(self, obs, is_test=False):
        out = self.norm2(self.conv2(self.norm1(self.conv1(obs), is_test=is_test)), is_test=is_test)
        return self.head(self.dense(out))


class Reading(parl.Model):
    """Recurrent layers, on the rows of four observations cut into four sequences."""

    shape = (3, 2)

    def __init__(self):
        self.project, self.gru = layers.fc(size=12), layers.dynamic_gru(size=4)
        self.back, self.lstm = layers.dynamic_gru(4, is_reverse=True), layers.dynamic_lstm(size=8)

    def value(self, obs):
        rows = layers.lod_reset(layers.reshape(obs, [-1, 2]), target_lod=[0, 1, 5, 7, 12])
        rows = self.project(rows)
        hidden, _ = self.lstm(layers.concat([self.gru(rows), self.back(rows)], axis=1))
        return layers.sequence_pool(hidden, "sum")


class Agent(parl.Agent):
    def __init__(self, model):
        self.shape = list(model.shape)
        super().__init__(parl.algorithms.DQN(model, act_dim=2, gamma=0.9, lr=0.05))

    def build_program(self):
        self.pred_program, self.learn_program = fluid.Program(), fluid.Program()
        with fluid.program_guard(self.pred_program):
            obs = layers.data("obs", self.shape)
            at_test = {"is_test": True} if isinstance(self.alg.model, Seeing) else {}
            self.value = self.alg.model.value(obs, **at_test)
        with fluid.program_guard(self.learn_program):
            self.cost = self.alg.learn(
                layers.data("obs", self.shape),
                layers.data("act", [1], dtype="int32"),
                layers.data("reward", []),
                layers.data("next_obs", self.shape),
                layers.data("terminal", [], dtype="bool"),
            )

    def observations(self, seed=0):
        return np.random.RandomState(seed).randn(4, *self.shape).astype("float32")

    def predict(self):
        feed = {"obs": self.observations()}
        return self.fluid_executor.run(self.pred_program, feed, [self.value])[0]

    def learn(self):
        feed = {
            "obs": self.observations(1),
            "act": np.array([[0], [1], [1], [0]], "int32"),
            "reward": np.array([1, 0, -1, 2], "float32"),
            "next_obs": self.observations(2),
            "terminal": np.array([False, True, False, False]),
        }
        return self.fluid_executor.run(self.learn_program, feed, [self.cost])[0]

    def weights(self):
        """The model's and then the target's, end to end."""
        arrays = self.alg.model.get_weights() + self.alg.target_model.get_weights()
        return np.concatenate([array.ravel() for array in arrays])


class Bare:
    """A program of fluid's own layers, with optimizer state and a rate schedule."""

    def __init__(self, optimizer):
        self.program, startup = fluid.Program(), fluid.Program()
        with fluid.program_guard(self.program, startup):
            out = fluid.layers.fc(fluid.layers.data("x", [2]), 3, act="tanh")
            out = fluid.layers.fc(fluid.layers.batch_norm(out), 3, act="tanh")
            self.cost = fluid.layers.reduce_mean(fluid.layers.square(out - 0.5))
            if optimizer == "Adam":
                fluid.optimizer.Adam(0.05).minimize(self.cost)
            else:
                rate = fluid.layers.piecewise_decay([4], [0.05, 0.005])
                fluid.optimizer.RMSProp(rate).minimize(self.cost)
        self.executor = fluid.Executor(fluid.CPUPlace())
        self.executor.run(startup)

    def costs(self):
        feed = {"x": np.array([[1, 2], [0, -1], [3, 1]], "float32")}
        return [float(self.executor.run(self.program, feed, [self.cost])[0][0]) for _ in range(3)]


def record(folder):
    expected = {}

    def keep(name, model, per_weight=False):
        agent, path = Agent(model), os.path.join(folder, name)
        for _ in range(3):
            agent.learn()
        if per_weight:
            fluid.io.save_params(agent.fluid_executor, path, agent.learn_program)
        else:
            agent.save(path)
        expected[name] = {"values": agent.predict().tolist(), "weights": agent.weights().tolist()}

    if parl.__version__ == "1.3.1":  # its batch norm does not run on Paddle 1.8.5
        keep("deep.ckpt", Deep())
        with fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
            Deep(depth=6)
            with fluid.program_guard(fluid.Program(), fluid.Program()):
                keep("deep-built-later.ckpt", Deep())
        with fluid.unique_name.guard(), fluid.program_guard(fluid.Program(), fluid.Program()):
            keep("reading.ckpt", Reading())
    else:
        for name, model, per_weight in [
            ("deep-programs", Deep, False),
            ("deep-weights", Deep, True),
            ("seeing-programs", Seeing, False),
            ("seeing-weights", Seeing, True),
        ]:
            with fluid.unique_name.guard(), fluid.program_guard(fluid.Program(), fluid.Program()):
                keep(name, model(), per_weight)
        for optimizer in ("Adam", "RMSProp"):
            with fluid.unique_name.guard():
                bare = Bare(optimizer)
            bare.costs()
            fluid.io.save_persistables(bare.executor, folder, bare.program, optimizer)
            expected[optimizer] = bare.costs()
    for name, values in expected.items():
        with open(os.path.join(folder, name + ".json"), "w") as file:
            json.dump(values, file)


if __name__ == "__main__":
    record(sys.argv[1])
