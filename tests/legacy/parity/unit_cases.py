"""Old-style unit tests. They pass on PARL 1.4.3, and run here unchanged."""

import copy
import importlib
import unittest

import numpy as np
import paddle.fluid as fluid
import parl
from paddle.fluid import ParamAttr
from parl import layers
from parl.core.fluid.plutils import fetch_value, set_value

OBS = np.random.RandomState(0).uniform(-1, 1, (6, 4)).astype("float32")

MODULES = """
parl.core.fluid.model:Model parl.core.fluid.algorithm:Algorithm parl.core.fluid.agent:Agent
parl.core.model_base:ModelBase parl.core.fluid.layers:fc parl.core.fluid.plutils.compiler:compile
parl.core.fluid.layers.layer_wrappers:LayerFunc parl.core.fluid.plutils.common:inverse
parl.core.fluid.policy_distribution:CategoricalDistribution parl.algorithms.fluid.ddqn:DDQN
parl.algorithms.fluid.td3:TD3 parl.algorithms.fluid.impala.vtrace:from_importance_weights
parl.algorithms.fluid.impala.impala:VTraceLoss paddle.fluid.param_attr:ParamAttr
paddle.fluid.layers.nn:fc paddle.fluid.layers.distributions:Normal paddle.fluid.framework:Variable
paddle.fluid.parallel_executor:ParallelExecutor paddle.fluid.initializer:NormalInitializer
"""


class Net(parl.Model):
    def __init__(self):
        self.second = layers.fc(size=3, act="tanh")
        self.first = [layers.fc(size=5, bias_attr=False), {"norm": layers.batch_norm()}]
        self.offset = layers.create_parameter(shape=[3], dtype="float32")

    def forward(self, obs, is_test=True):
        return self.second(self.first[1]["norm"](self.first[0](obs), is_test)) + self.offset()


class OtherNet(Net):
    pass


class Case(unittest.TestCase):
    def setUp(self):
        self.executor = fluid.Executor(fluid.CPUPlace())

    def outputs_of(self, *models):
        """Build a program, start the weights, and return a function that runs it."""
        program = fluid.Program()
        with fluid.program_guard(program):
            obs = layers.data(name="obs", shape=[4], dtype="float32")
            results = [model(obs) for model in models]
        self.executor.run(fluid.default_startup_program())
        return lambda: self.executor.run(program, feed={"obs": OBS}, fetch_list=results)

    def assert_close(self, left, right):
        self.assertEqual(np.shape(left), np.shape(right))
        np.testing.assert_allclose(left, right, atol=1e-5)

    def assert_differ(self, left, right):
        self.assertGreater(np.abs(left - right).max(), 1e-3)


class Syncing(Case):
    def test_a_copy_differs_until_it_is_synced(self):
        model = Net()
        target = copy.deepcopy(model)
        run = self.outputs_of(model, target)
        before = run()
        self.assert_differ(*before)
        model.sync_weights_to(target)
        self.assert_close(run(), [before[0], before[0]])

    def test_a_copy_of_a_model_in_use_is_drawn_afresh(self):
        model = Net()
        self.outputs_of(model)
        self.assert_differ(*self.outputs_of(model, copy.deepcopy(model))())

    def test_decay_mixes_the_weights_of_each_target(self):
        model = Net()
        targets = [copy.deepcopy(model), Net()]
        self.outputs_of(model, *targets)
        for target, decay in zip(targets * 2, [0.9, 0.5, 0.25, 1.0]):  # noqa: B905
            before = target.get_weights()
            model.sync_weights_to(target, decay=decay)
            for index, source in enumerate(model.get_weights()):
                mixed = decay * before[index] + (1 - decay) * source
                self.assert_close(target.get_weights()[index], mixed)

    def test_moving_statistics_are_synced(self):
        model = Net()
        target = copy.deepcopy(model)
        run = self.outputs_of(model, target, lambda obs: model(obs, is_test=False))
        run()
        model.sync_weights_to(target)
        self.assert_differ(target.get_weights()[2], 0.0)
        self.assert_close(*run()[:2])

    def test_wrong_targets_are_refused(self):
        model, other, target = Net(), OtherNet(), Net()
        self.outputs_of(model, other, target)
        for arguments in [(model,), (other,), (target, 1.5)]:
            with self.assertRaises(AssertionError):
                model.sync_weights_to(*arguments)

    def test_weights_move_through_lists(self):
        model, other = Net(), Net()
        run = self.outputs_of(model, other)
        weights = model.get_weights()
        shapes = [(4, 5), (5,), (5,), (5,), (5,), (3,), (3,), (5, 3)]
        self.assertEqual([weight.shape for weight in weights], shapes)
        with self.assertRaises(AssertionError):
            other.set_weights(weights[1:])
        other.set_weights(weights)
        self.assert_close(*run())


class Names(Case):
    def test_module_paths(self):
        for path in MODULES.split():
            module, name = path.split(":")
            self.assertTrue(callable(getattr(importlib.import_module(module), name)), path)

    def test_names_count_layers_and_copies(self):
        with fluid.unique_name.guard():
            model = Net()
            copies = [copy.deepcopy(model), copy.deepcopy(model)]
        self.assertEqual(model.parameters()[:2], ["fc.w_1", "batch_norm.b_0"])
        self.assertEqual(model.parameters()[-3:], ["create_parameter.w_0", "fc.b_0", "fc.w_0"])
        self.assertEqual(copies[1].second.param_name, "PARL_target_fc.w_0_1")

    def test_layers_of_one_name_share_a_weight(self):
        first, second = (layers.fc(2, param_attr=ParamAttr(name="tied")) for _ in range(2))
        run = self.outputs_of(first, second)
        set_value("tied", np.ones((4, 2), "float32"), False)
        self.assert_close(run(), [OBS.dot(fetch_value("tied"))] * 2)

    def test_scopes_keep_equal_names_apart(self):
        scopes, runs = [fluid.Scope(), fluid.Scope()], []
        for scope in scopes:
            fresh = fluid.program_guard(fluid.Program(), fluid.Program())
            with fluid.scope_guard(scope), fluid.unique_name.guard(), fresh:
                runs.append(self.outputs_of(Net()))
        results = []
        for index, scope in enumerate(scopes):
            with fluid.scope_guard(scope):
                results += runs[index]()
        self.assert_differ(*results)

    def test_default_initializers(self):
        dense, conv = layers.fc(300), layers.conv2d(100, 3, groups=2)
        self.outputs_of(
            dense, lambda obs: conv(layers.expand(layers.unsqueeze(obs, [2, 3]), [1, 5, 3, 3]))
        )
        self.assertAlmostEqual(np.abs(fetch_value(dense.param_name)).max(), (6 / 304) ** 0.5, 2)
        self.assertAlmostEqual(fetch_value(conv.param_name).std(), (2 / 180) ** 0.5, 2)
        self.assertFalse(fetch_value(dense.bias_name).any())


class Running(Case):
    def regression(self):
        obs = layers.data(name="obs", shape=[4])
        goal = layers.data(name="goal", shape=[1])
        return [obs, goal]

    def test_default_programs_train_and_restart(self):
        previous = fluid.framework.switch_startup_program(fluid.Program())
        self.addCleanup(fluid.framework.switch_startup_program, previous)
        obs, goal = self.regression()
        zeros = fluid.initializer.Constant(0.0)
        loss = layers.mean((fluid.layers.fc(obs, 1, param_attr=zeros) - goal) ** 2)
        fluid.optimizer.Adam(0.1).minimize(loss)
        feed, runs = {"obs": OBS, "goal": OBS[:, :1].copy()}, []
        for _ in range(2):
            self.executor.run(fluid.default_startup_program())
            runs.append(
                [float(self.executor.run(feed=feed, fetch_list=[loss.name])[0]) for _ in range(9)]
            )
        self.assertLess(runs[0][-1], 0.5 * runs[0][0])
        self.assert_close(*runs)

    def test_a_reader_feeds_a_compiled_program(self):
        program = fluid.Program()
        with fluid.program_guard(program, fluid.Program()):
            reader = fluid.layers.create_py_reader_by_data(2, self.regression())
            obs, goal = fluid.layers.read_file(reader)
            total = layers.reduce_sum(obs * goal)
            self.executor.run(fluid.default_startup_program())
        batches = [[OBS, np.full((6, 1), number, "float32")] for number in range(5)]
        reader.decorate_tensor_provider(lambda: iter(batches))
        compiled = parl.compile(program)
        for _ in range(2):
            reader.start()
            totals = [self.executor.run(compiled, fetch_list=[total.name])[0][0] for _ in batches]
            self.assert_close(totals, OBS.sum() * np.arange(5))
            with self.assertRaises(fluid.core.EOFException):
                self.executor.run(compiled, fetch_list=[total.name])
            reader.reset()

    def test_a_parallel_executor_learns_and_syncs(self):
        model, program = Net(), fluid.Program()
        target = copy.deepcopy(model)
        with fluid.program_guard(program):
            obs = layers.data(name="obs", shape=[4])
            goal = target(obs)
            goal.stop_gradient = True
            loss = layers.reduce_mean(layers.square_error_cost(model(obs, False), goal))
            fluid.optimizer.SGD(0.1).minimize(loss, parameter_list=model.second.all_params_names)
        self.executor.run(fluid.default_startup_program())
        strategy = fluid.ExecutionStrategy()
        strategy.num_threads = 1
        parallel = fluid.ParallelExecutor(False, loss.name, program, exec_strategy=strategy)
        losses = [parallel.run([loss.name], feed={"obs": OBS})[0][0] for _ in range(5)]
        self.assertLess(losses[-1], losses[0])
        model.sync_weights_to(target, share_vars_parallel_executor=parallel)
        self.assert_close(target.get_weights()[-1], model.get_weights()[-1])

    def test_feeds_may_differ_from_their_data_layers(self):
        program = fluid.Program()
        with fluid.program_guard(program):
            obs, goal = self.regression()
            beta = layers.data(name="beta", shape=[])
            done = layers.cast(layers.data(name="done", shape=[], dtype="bool"), "float32")
            total = layers.reduce_sum(beta * done * layers.reduce_sum(obs, 1) * goal)
        done = np.array([1, 0, 0, 1, 1, 0], "float32")
        feed = {
            "obs": OBS,
            "goal": OBS[:, 0].copy(),
            "beta": np.array([2], "float32"),
            "done": done,
        }
        for _ in range(2):
            (result,) = self.executor.run(program, feed=dict(feed), fetch_list=[total])
            self.assert_close(result, [(2 * done * OBS.sum(1) * OBS[:, 0]).sum()])
            self.assertEqual(int(result * 0 + 3), 3)


if __name__ == "__main__":
    unittest.main()
