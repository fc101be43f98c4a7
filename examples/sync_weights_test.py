"""Unit tests for a model's weight syncing.

python examples/sync_weights_test.py
"""

import copy
import unittest

import numpy as np

import fluidrl as fl
from fluidrl import layers


class Critic(fl.Model):
    def __init__(self):
        self.hidden = layers.fc(size=16, act="tanh")
        self.head = layers.fc(size=1)

    def value(self, obs):
        return self.head(self.hidden(obs))


class SyncTest(unittest.TestCase):
    def setUp(self):
        self.model = Critic()
        # No program has used the layers yet, so the copy draws weights of its own.
        self.target = copy.deepcopy(self.model)
        self.program = fl.Program()
        with fl.program_guard(self.program):
            obs = layers.data("obs", [4])
            self.values = [self.model.value(obs), self.target.value(obs)]

    def outputs(self):
        return fl.Executor().run(self.program, {"obs": np.eye(4)}, self.values)

    def test_a_hard_sync_makes_the_outputs_equal(self):
        self.assertFalse(np.allclose(*self.outputs()))
        self.model.sync_weights_to(self.target)
        np.testing.assert_array_equal(*self.outputs())

    def test_a_decayed_sync_mixes_the_weights(self):
        source, before = self.model.get_weights(), self.target.get_weights()
        self.model.sync_weights_to(self.target, decay=0.9)
        for after, old, new in zip(self.target.get_weights(), before, source, strict=True):
            np.testing.assert_allclose(after, 0.9 * old + 0.1 * new, atol=1e-6)

    def test_a_wrong_count_is_refused(self):
        with self.assertRaises(AssertionError):
            self.target.set_weights(self.model.get_weights()[1:])


if __name__ == "__main__":
    unittest.main()
