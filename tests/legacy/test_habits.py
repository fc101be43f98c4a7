"""Habits of old programs that lie off the main path."""

import numpy as np
import pytest

from fluidrl.errors import BuildError, WeightsError
from fluidrl.legacy import fluid, gym, parl
from fluidrl.legacy.parl import layers
from fluidrl.legacy.parl.core.fluid import model_helper
from fluidrl.legacy.parl.utils import action_mapping
from fluidrl.legacy.parl.utils.deprecation import deprecated
from fluidrl.legacy.unsupported import UnsupportedError

OBS = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    monkeypatch.setenv("FLUIDRL_BACKEND", "paddle")
    programs = fluid.program_guard(fluid.Program(), fluid.Program())
    with programs, fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        yield


def run(*fetches, **feed):
    return fluid.Executor().run(feed=feed, fetch_list=list(fetches))


@pytest.mark.parametrize("kind", ["params", "persistables"])
def test_another_scope_neither_loads_over_a_program_nor_saves_it(tmp_path, kind):
    save, load = (getattr(fluid.io, f"{verb}_{kind}") for verb in ("save", "load"))
    weight = fluid.layers.create_parameter([2], "float32", is_bias=True)
    save(None, tmp_path)
    weight.array[...] = 7.0
    for call in (save, load):
        with fluid.scope_guard(fluid.Scope()), pytest.raises(UnsupportedError, match="scope"):
            call(None, tmp_path)
    assert list(weight.array) == [7.0, 7.0]
    with fluid.scope_guard(fluid.global_scope().new_scope()):
        load(None, tmp_path)
    assert list(weight.array) == [0.0, 0.0]


def test_a_list_of_inputs_shares_one_weight_and_one_bias():
    dense = layers.fc(2, act="tanh", bias_attr=fluid.initializer.Constant(0.5))
    first, second = layers.data("first", [3]), layers.data("second", [3])
    (result,) = run(dense([first, second]), first=OBS, second=OBS[::-1])
    weight = dense.weights()["weight"].array
    np.testing.assert_allclose(result, np.tanh(OBS @ weight + OBS[::-1] @ weight + 0.5), atol=1e-5)
    with pytest.raises(BuildError, match="concat"):
        dense([first, layers.data("narrow", [1])])


def test_a_layer_without_a_weight_can_be_made_but_not_applied():
    dense = layers.fc(2, param_attr=False)
    assert (dense.param_name, dense.bias_name) == (None, "fc.b_0")
    with pytest.raises(BuildError, match="param_attr=False"):
        dense(layers.data("obs", [3]))


def test_soft_relu_has_the_gradient_of_the_original_stack():
    x = layers.data("x", [6])
    x.stop_gradient = False
    y = layers.soft_relu(x, 2.0)
    value, slope = run(y, *fluid.gradients(layers.reduce_sum(y), x), x=[[-3, -2, -1, 1, 2, 3]])
    np.testing.assert_allclose(value, [[0.1269, 0.1269, 0.3133, 1.3133, 2.1269, 2.1269]], atol=1e-4)
    np.testing.assert_allclose(slope, [[0.1192, 0.1192, 0.2689, 0.7311, 0, 0]], atol=1e-4)


def test_a_fetch_list_may_hold_lists():
    x = layers.data("x", [1])
    for _ in range(2):
        assert [float(a) for a in run([x * 2, x * 3], x, x=[[1.0]])] == [2, 3, 1]


def test_rows_of_a_fetched_column_are_numbers():
    (column,) = run(layers.data("x", [1]) * 2, x=[[1.0], [-2.0]])
    assert [float(row) for row in column] == [2, -4]
    assert (int((column + 1)[1]), float(np.where(column > 0, column, 0)[0])) == (-3, 2)
    with pytest.raises(TypeError):
        float(column)


@pytest.mark.parametrize("env_id", ["Pendulum-v0", "MountainCarContinuous-v0"])
def test_an_action_may_keep_its_batch_axis(env_id):
    results = []
    for shape in ((1,), (1, 1)):
        env = gym.make(env_id)
        env.seed(0)
        env.reset()
        for _ in range(3):
            obs, reward, _, _ = env.step(np.full(shape, 0.5))
        results.append([*np.ravel(obs), float(reward)])
    np.testing.assert_allclose(*results, atol=1e-5)


def test_bounds_and_mapped_actions_of_one_element_are_numbers():
    space = gym.make("Pendulum-v0").action_space
    assert float(space.low) == -2 <= float(space.sample()) <= float(space.high) == 2
    assert float(action_mapping(np.array([0.5]), -2.0, 2.0)) == 1


def test_an_algorithm_uses_a_models_own_set_weights():
    class Table(parl.Model):
        def get_weights(self):
            return self.table

        def set_weights(self, weights):
            self.table = weights

    algorithm = parl.Algorithm(Table())
    algorithm.set_weights({"model": {"state": 3}})
    assert algorithm.get_weights() == {"model": {"state": 3}}


def test_models_and_the_helper_share_their_ids():
    with pytest.raises(WeightsError):
        model_helper.global_model_helper.register_model_id(parl.Model().model_id)
    with pytest.raises(WeightsError):
        parl.Model(model_helper.global_model_helper.generate_model_id())


def test_a_deprecated_function_warns_and_runs():
    with pytest.warns(DeprecationWarning, match="Use learn"):
        assert deprecated("1.2", "1.3", "learn")(abs)(-1) == 1
