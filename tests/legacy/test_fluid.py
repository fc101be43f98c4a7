"""What the legacy layer accepts, refuses or mends, beyond the recorded cases."""

import copy
import pickle
import threading

import numpy as np
import pytest

from fluidrl.errors import BuildError, FeedError, SettingsError, WeightsError
from fluidrl.legacy import fluid, parl
from fluidrl.legacy.fluid.core import LegacyWarning
from fluidrl.legacy.parl import layers
from fluidrl.legacy.parl.policy_distribution import (
    CategoricalDistribution,
    SoftMultiCategoricalDistribution,
)
from fluidrl.legacy.unsupported import UnsupportedError

OBS = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    monkeypatch.setenv("FLUIDRL_BACKEND", "paddle")
    programs = fluid.program_guard(fluid.Program(), fluid.Program())
    with programs, fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
        yield


def run(fetch, **feed):
    return fluid.Executor().run(feed=feed, fetch_list=[fetch])[0]


class Net(parl.Model):
    def __init__(self):
        self.head = layers.fc(2)

    def value(self, obs):
        return self.head(obs)

    def policy(self, obs):
        return layers.softmax(self.head(obs))


class Agent(parl.Agent):
    def build_program(self):
        self.program = fluid.Program()
        with fluid.program_guard(self.program):
            self.q = self.alg.define_predict(layers.data("obs", [3]))
        self.alg.sync_target(self.gpu_id)

    def predict(self):
        return self.fluid_executor.run(self.program, {"obs": OBS}, [self.q])[0]


class SelfStartingAgent(Agent):
    def __init__(self, algorithm):
        super().__init__(algorithm)
        self.fluid_executor.run(fluid.default_startup_program())


def make_agent(kind=Agent):
    return kind(parl.algorithms.DQN(Net(), {"action_dim": 2, "gamma": 0.9, "lr": 0.1}))


@pytest.mark.parametrize("kind", [Agent, SelfStartingAgent])
def test_a_second_agent_leaves_the_first_alone(kind):
    first = make_agent(kind)
    before = first.predict()
    second = make_agent(kind)
    np.testing.assert_array_equal(first.predict(), before)
    assert not np.allclose(second.predict(), before)
    second.set_params(first.get_params())
    np.testing.assert_array_equal(second.predict(), before)


def test_a_start_up_seed_fixes_the_weights():
    results = []
    for seed in (3, 3, 4):
        fluid.default_startup_program().random_seed = seed
        results.append(make_agent().predict())
    np.testing.assert_array_equal(results[0], results[1])
    assert not np.allclose(results[0], results[2])


def test_weights_that_do_not_fit_change_nothing():
    agent = make_agent()
    before, weights = agent.predict(), agent.get_weights()
    weights["model"][0] += 1.0
    weights["target_model"][1] = np.zeros((2, 3), "float32")
    for wrong in (weights, {"model": weights["model"]}, weights["model"]):
        with pytest.raises(WeightsError):
            agent.set_weights(wrong)
    np.testing.assert_array_equal(agent.predict(), before)
    agent.alg.model.model_id = "chosen in test_fluid"
    agent.set_weights({"model": weights["model"]}, model_ids=["chosen in test_fluid"])
    np.testing.assert_allclose(agent.predict(), before + 1.0, atol=1e-6)


def test_a_name_records_how_it_was_counted():
    model = Net()
    source, twin = (net.head.weights()["weight"] for net in (model, copy.deepcopy(model)))
    assert (source.name, source.legacy_name.stem) == ("fc.w_0", "fc.w")
    assert twin.name == "PARL_target_fc.w_0_0"
    assert twin.legacy_name.source is source
    assert twin.legacy_name.serial > source.legacy_name.serial


def test_a_name_cannot_stand_for_two_shapes():
    obs = layers.data("obs", [3])
    fluid.layers.fc(obs, 2, param_attr="tied")
    with pytest.raises(BuildError, match="tied"):
        fluid.layers.fc(obs, 4, param_attr="tied")
    with fluid.program_guard(fluid.Program(), fluid.Program()):
        result = fluid.layers.fc(layers.data("obs", [2]), 2, param_attr="tied")
        assert run(result, obs=OBS[:, :2]).shape == (5, 2)


def test_a_program_keeps_to_the_scope_of_its_first_run():
    result, scope = fluid.layers.fc(layers.data("obs", [3]), 2), fluid.Scope()
    with fluid.scope_guard(scope):
        np.testing.assert_allclose(
            run(result, obs=OBS), OBS @ scope.var("fc_0.w_0").weight.array, atol=1e-5
        )
    with fluid.scope_guard(fluid.Scope()), pytest.raises(UnsupportedError, match="scope"):
        run(result, obs=OBS)


def test_stopping_a_weight_in_one_program_leaves_it_free_in_the_next():
    offset = layers.create_parameter([1], "float32", is_bias=True)
    offset().stop_gradient = True
    with pytest.warns(UserWarning, match="no gradient"):
        fluid.optimizer.SGD(0.5).minimize(layers.mean(offset()))
    with fluid.program_guard(fluid.Program()):
        fluid.optimizer.SGD(0.5).minimize(layers.mean(offset()))
        assert run(offset()) == [-0.5]


def test_a_fetch_of_one_element_is_a_number_and_an_array():
    cost = run(layers.reduce_sum(layers.data("obs", [3])), obs=np.ones((2, 3)))
    assert (cost.shape, float(cost), int(cost), float(cost / 4)) == ((1,), 6, 6, 1.5)
    assert type(np.mean(cost)) is type(cost[0]) is np.float32
    assert type(pickle.loads(pickle.dumps(cost))) is type(cost + OBS) is np.ndarray


@pytest.mark.parametrize("beta", [2.0, np.float32(2.0), [2.0], np.array([[2.0]])])
def test_a_scalar_declared_with_a_batch_axis_scales_a_loss(beta):
    weight = fluid.layers.create_parameter([1], "float32", is_bias=True)
    loss = layers.mean(layers.data("obs", [3]) + weight) * layers.data("beta", [])
    fluid.optimizer.SGD(1.0).minimize(loss)
    np.testing.assert_allclose(run(loss, obs=OBS, beta=beta), [2 * OBS.mean()], 1e-5)
    np.testing.assert_allclose(weight.array, [-2.0], 1e-6)
    with pytest.raises(FeedError, match="beta"):
        run(loss, obs=OBS, beta=np.ones(5))


def test_loose_feeds_are_fitted_and_wrong_ones_refused():
    total = layers.reduce_sum(layers.data("obs", [6]), 1)
    np.testing.assert_array_equal(run(total, obs=np.ones((4, 2, 3))), [6] * 4)
    np.testing.assert_array_equal(run(total, obs=np.ones(6)), [6])
    with pytest.warns(LegacyWarning, match="spare"):
        run(total, obs=np.ones(6), spare=1)
    for feed in ({"obs": np.ones((4, 3))}, {"obs": np.ones(12)}, {"ob": np.ones(6)}):
        with pytest.raises(FeedError, match="ob"):
            run(total, **feed)


def test_pairing_all_rows_warns_and_needs_feeds_as_declared():
    with pytest.warns(LegacyWarning, match="every row") as caught:
        cost = layers.square_error_cost(layers.data("a", [1]), layers.data("b", []))
    assert caught[0].filename == __file__
    assert run(cost, a=OBS[:, :1], b=OBS[:, 0]).shape == (5, 5)
    with pytest.raises(FeedError, match="Declare the shape that is fed"):
        run(cost, a=OBS[:, 0], b=OBS[:, 0])


def test_a_clip_that_fluid_ignored_warns():
    with pytest.warns(LegacyWarning, match="no effect"):
        fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(0.1))
    loss = layers.mean(Net().value(layers.data("obs", [3])))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByValue(0.1), ["fc.w_0"])
    with pytest.warns(LegacyWarning, match=r"fc\.b_0"):
        fluid.optimizer.SGD(1.0).minimize(loss)


@pytest.mark.parametrize(
    ("call", "error", "named"),
    [
        (lambda x: layers.dynamic_lstmp, AttributeError, "dynamic_lstmp"),
        (lambda x: parl.remote_class(wait=False), UnsupportedError, "remote_class"),
        (lambda x: fluid.optimizer.Lamb, AttributeError, "Lamb"),
        (lambda x: layers.data("s", [1], lod_level=2), UnsupportedError, "lod_level"),
        (lambda x: layers.cross_entropy(x, x, True, 3), UnsupportedError, "ignore_index"),
        (lambda x: layers.less_than(x, x, cond=x), UnsupportedError, "cond"),
        (lambda x: layers.assign(x, x + 1), UnsupportedError, "assign"),
        (lambda x: layers.relu(x, slope=1), TypeError, "slope"),
        (lambda x: fluid.optimizer.SGD(1).minimize(x), BuildError, "one number"),
        (lambda x: fluid.backward.append_backward(layers.mean(x), ["fc.x"]), BuildError, "fc.x"),
        (lambda x: parl.algorithms.DQN(Net(), act_dim=2), SettingsError, "gamma"),
    ],
)
def test_what_does_not_run_is_named(call, error, named):
    with pytest.raises(error, match=named):
        call(layers.data("obs", [3]))


def test_a_reader_is_bounded_and_hands_on_its_error():
    reader = fluid.layers.py_reader(2, [[-1, 1]], ["float32"])
    value, made, blocked = fluid.layers.read_file(reader), [], threading.Event()

    def batches():
        reused = np.zeros((1, 1), "float32")
        for number in range(4):
            made.append(number)
            if number == 2:
                blocked.set()
            reused[:] = number
            yield [reused]
        raise OSError("the actor died")

    reader.decorate_tensor_provider(batches)
    with pytest.raises(FeedError, match="not started"):
        run(value)
    reader.start()
    assert blocked.wait(30)
    assert made == [0, 1, 2]
    assert [int(run(value)) for _ in range(4)] == [0, 1, 2, 3]
    with pytest.raises(OSError, match="the actor died"):
        run(value)


def test_samples_follow_their_distributions():
    fluid.default_main_program().random_seed = 1
    logits = layers.data("logits", [4])
    feed = np.log(np.tile([0.1, 0.4, 0.3, 0.2], (4000, 1)))
    drawn = run(CategoricalDistribution(logits).sample(), logits=feed)
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.1, 0.4, 0.3, 0.2], atol=0.03)
    soft = run(SoftMultiCategoricalDistribution(logits, [0, 0], [1, 1]).sample(), logits=feed)
    np.testing.assert_allclose((soft > 0.5).mean(0), [0.2, 0.8, 0.6, 0.4], atol=0.03)


def test_a_weight_carries_its_own_clip():
    attr = fluid.ParamAttr(gradient_clip=fluid.clip.GradientClipByValue(0.25))
    weights = [fluid.layers.create_parameter([1], "float32", None, a, True) for a in (attr, None)]
    loss = layers.mean(weights[0] + weights[1])
    fluid.optimizer.SGD(1.0).minimize(loss)
    run(loss)
    assert [weight.array[0] for weight in weights] == [-0.25, -1.0]


def test_a_data_feeder_stacks_samples():
    obs, label = layers.data("obs", [3]), layers.data("label", [1], dtype="int64")
    feed = fluid.DataFeeder([obs, label]).feed([(OBS[0], 2), (OBS[1], 0)])
    np.testing.assert_array_equal(run(obs * label, **feed), OBS[:2] * [[2], [0]])


def test_a_computed_index_into_a_flattened_batch_compiles(monkeypatch):
    monkeypatch.setenv("FLUIDRL_BACKEND", "native")
    obs, action = layers.data("obs", [3]), layers.data("action", [], dtype="int64")
    starts = layers.range(0, layers.shape(obs)[0], 1, "int64") * 3
    taken = layers.gather(layers.reshape(obs, [-1]), starts + action)
    chosen = np.array([2, 0, 1, 1, 2])
    np.testing.assert_array_equal(run(taken, obs=OBS, action=chosen), OBS[range(5), chosen])
    with pytest.raises(IndexError, match="gather"):
        run(taken, obs=OBS, action=chosen + 1)
