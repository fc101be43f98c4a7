"""What plays for a hand-written agent, in a run and in its export.

`Script` pays each action as one digit of the return, so a score spells out the actions.
"""

import json

import numpy as np
import pytest
from fastapi.testclient import TestClient
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from own_agent_support import CART, SHORT, Fixed, Script, cart, cart_returns, greedy
from run_support import outcome

import fluidrl as fl
from fluidrl import layers
from fluidrl.cli import main
from fluidrl.deploy.program_policy import ProgramPolicy
from fluidrl.deploy.serving import create_app
from fluidrl.errors import FeedError, SettingsError, TrainingError

BOX = {"actions": spaces.Box(-9, 9, (1,))}
MASKS = {"masks": [[1, 1, 0], [0, 1, 1], [1, 1, 1]]}
CELLS = {"space": spaces.Discrete(3), "observations": [1, 2, 0]}
NESTED = {
    "space": spaces.Dict(cell=spaces.Discrete(3), other=spaces.Box(0, 1, (1,))),
    "observations": [{"cell": cell, "other": np.zeros(1, np.float32)} for cell in (2, 1, 1)],
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(write, script=None, **keys):
    keys = {"steps": 3, "quiet": True} | keys
    return fl.train(lambda: Fixed(write), lambda: Script(**script or {}), **keys)


def chosen(agent):
    obs = layers.data("obs", [3])
    layers.argmax(obs, axis=1)
    agent.predict_action = layers.argmax(obs[:, :2], axis=1)


def masked(agent):
    scores = layers.data("obs", [3]) + np.float32([0.1, 0.2, 0.3])
    layers.argmax(layers.where(layers.data("action_mask", [3]), scores, -1.0), axis=1)


def recurrent(agent):
    """Repeats the choice that the step before would have made."""
    state = layers.data("state", [3])
    layers.argmax(state + np.float32([0, 0.1, 0]), axis=1)
    agent.predict_state = 1.0 * layers.data("obs", [3])


def dropping(agent):
    layers.argmax(layers.dropout(layers.data("obs", [3]), 0.9), axis=1)


def gaussian(agent):
    agent.mean = fl.models.Gaussian(layers.data("obs", [3])[:, :1] + 2.0, -1.0).mode()


def scaled(agent):
    gaussian(agent)
    agent.predict_action = agent.mean


@pytest.mark.parametrize(
    ("write", "script", "score"),
    [
        (lambda _: greedy(), {}, 201),
        (lambda _: greedy("x"), {}, 201),
        (lambda _: greedy("state"), {}, 201),
        (lambda _: greedy()[:, None], {}, 201),
        (lambda _: greedy(), MASKS, 201),
        (chosen, {}, 1),
        (masked, MASKS, 121),
        (recurrent, {}, 120),
        (dropping, {}, 201),
        (scaled, BOX, 232),
        (lambda _: 2 - layers.data("cell", [1], dtype="int64"), CELLS, 102),
        (lambda _: 2 - layers.data("obs.cell", [], dtype="int64"), NESTED, 11),
    ],
)
def test_a_run_and_its_export_play_the_program(write, script, score):
    run = trained(write, script)
    export = fl.export(run, "policy", agent=lambda: Fixed(write))
    assert run.summary["best_return"] == score
    for source in (run.agent, Fixed(write), export, fl.export(run.agent, "other")):
        assert fl.evaluate(source, lambda: Script(**script), episodes=2).returns == [score] * 2


@pytest.mark.parametrize("dtype", ["bool", "int64", "float64"])
def test_named_outputs_still_refuse_a_mask_that_allows_nothing(dtype):
    def write(agent):
        allowed = layers.data("action_mask", [1, 3], dtype=dtype)[:, 0] > 0
        agent.scores = layers.where(allowed, layers.data("obs", [3]), -1.0)

    agent = trained(write, MASKS, eval_every=0).agent
    policy = fl.load_policy(fl.export(agent, "policy", "c", fetch_list=[agent.scores]))
    feed = {"obs": [[4, 5, 6]], "action_mask": np.array([[[1, 0, 1]]], dtype)}
    assert policy.run(feed)[0].tolist() == [[4, -1, 6]]
    with pytest.raises(FeedError, match="allows no action"):
        policy.run(feed | {"action_mask": np.zeros((1, 1, 3), dtype)})


def test_a_rule_that_takes_no_mask_is_told_so():
    class Rule:
        def predict(self, observations):
            return observations.argmax(1)

    assert fl.evaluate(Rule(), Script, episodes=1).returns == [201]
    with pytest.raises(SettingsError, match=r"Rule.predict must also take action_mask="):
        fl.evaluate(Rule(), lambda: Script(**MASKS))


@pytest.mark.parametrize("format", ["onnx", "c"])
def test_other_formats_take_masks_states_and_any_name(format):
    def write(agent):
        state, obs = layers.data("state", [3]), layers.data("x", [1, 3], dtype="float32")[:, 0]
        scores = state + np.float32([0.1, 0.2, 0.3])
        layers.argmax(layers.where(layers.data("action_mask", [3]), scores, -1.0), axis=1)[:, None]
        agent.predict_state = 1.0 * obs

    export = fl.export(trained(write, MASKS).agent, "policy", format)
    assert fl.evaluate(export, lambda: Script(**MASKS)).mean_return == 120
    request = {"observations": [[0, 0, 1]], "action_mask": [[1, 1, 0]], "state": None}
    with TestClient(create_app(fl.load_policy(export))) as client:
        assert client.post("/predict", json=request).json() == {
            "actions": [1],
            "state": [[0, 0, 1]],
        }


def without_state(agent):
    layers.argmax(layers.data("obs", [3]) + layers.data("state", [3]), axis=1)


def foreign(agent):
    greedy()
    with fl.program_guard(fl.Program()):
        agent.predict_action = greedy()


def doubled(agent):
    agent.mean = layers.data("obs", [3])[:, :1]
    agent.mean * 2.0


def constant(agent):
    layers.ones_like(layers.data("obs", [1]))


def centred(agent):
    obs = layers.data("obs", [3])
    layers.argmax(obs - layers.reduce_mean(obs, dim=0), axis=1)


def stateless(agent):
    agent.predict_action, agent.predict_state = greedy(), layers.data("memory", [2]) * 2.0


@pytest.mark.parametrize(
    ("write", "script", "message"),
    [
        (lambda agent: delattr(agent, "predict_program"), {}, "as self.predict_program"),
        (lambda _: (greedy("a"), greedy("b")), {}, "self.predict_action.*2 final results"),
        (gaussian, BOX, "self.predict_action.*2 final results"),
        (constant, BOX, "self.predict_action.*ignores the observation"),
        (doubled, BOX, "self.predict_action: it may be self.mean"),
        (foreign, {}, "must be a variable of predict_program"),
        (lambda _: 2.0 * layers.data("obs", [3]), {}, r"whole numbers of shape \[B\]"),
        (lambda _: layers.data("obs", [3])[:, 0], {}, r"whole numbers of shape \[B\]"),
        (lambda _: greedy(shape=[4]), {}, r"must take any batch of 'obs'.*\[3\]"),
        (lambda _: greedy() + greedy("bonus"), {}, "nothing feeds its data layer 'bonus'"),
        (lambda _: layers.data("cell", [], dtype="int64") + 0, NESTED, "obs.cell"),
        (lambda _: layers.argmax(layers.data("obs", [3], dtype="int64"), 1), {}, "are float32"),
        (masked, {}, "nothing feeds its data layer 'action_mask'"),
        (without_state, {}, "keeps the next state as self.predict_state"),
        (stateless, {}, "next value of a data layer 'state'"),
        (centred, {}, "goes over the batch axis"),
    ],
)
def test_a_policy_in_doubt_is_refused_at_the_start(write, script, message, tmp_path):
    with pytest.raises(SettingsError, match=f"{message}.*eval_every=0"):
        trained(write, script)
    assert not list(tmp_path.iterdir())
    run = trained(write, script, eval_every=0)
    assert isinstance(fl.load_agent(run, agent=Fixed(write)), Fixed)
    with pytest.raises(SettingsError, match=message):
        fl.export(run, "policy", agent=Fixed(write))


def test_a_state_that_training_starts_elsewhere_is_refused():
    class Warm(Fixed):
        def build_loop(self, loop):
            loop.keep("state", np.ones(3, np.float32), "episode")
            super().build_loop(loop)

    with pytest.raises(SettingsError, match="start 'state' at zeros"):
        fl.train(Warm(recurrent), Script)


def test_an_action_outside_the_space_is_never_scored():
    def write(_):
        greedy() - 1

    with pytest.raises(TrainingError, match=r"chose -1, which is no action in Discrete\(3\)"):
        trained(write)
    export = fl.export(trained(write, eval_every=0).agent, "policy")
    with pytest.raises(TrainingError, match="chose -1"):
        fl.evaluate(export, Script)


def test_a_policy_that_draws_scores_the_same_after_a_resume():
    def write(_):
        layers.sampling_id(layers.softmax(layers.data("obs", [3])))

    whole = trained(write, steps=12, eval_every=3)
    part = trained(write, steps=12, eval_every=3, callbacks=lambda x: x.env_steps < 6)
    assert outcome(fl.resume(part, Script, agent=lambda: Fixed(write), quiet=True)) == outcome(
        whole
    )
    assert len(set(fl.evaluate(whole.agent, Script).returns)) > 1


@settings(max_examples=10)
@given(st.lists(st.sampled_from([1, 2, 3]), min_size=1, max_size=3), st.integers(1, 4), st.data())
def test_axes_of_length_one_never_reorder_an_action(shape, batch, data):
    declared = [side for side in shape if side > 1]
    declared.insert(data.draw(st.integers(0, len(declared))), 1)
    space = spaces.Box(-99, 999, shape)
    policy = ProgramPolicy(Fixed(lambda _: layers.data("x", declared) + 1.0), space, space, False)
    rows = np.arange(batch * np.prod(shape), dtype=np.float32).reshape(batch, *shape)
    np.testing.assert_array_equal(policy.predict(rows), rows + 1, strict=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fl.train(cart, CART, out=tmp_path_factory.mktemp("own") / "run", **SHORT)


@pytest.mark.parametrize("format", ["paddle", "onnx", "c"])
def test_each_format_is_evaluated_and_served(run, format, capsys):
    export = fl.export(run, "policy", format, checkpoint="last", agent=cart)
    assert main(["evaluate", "policy", "--json", "--episodes", "4"]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == cart_returns(run.agent, 4)
    rows = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
    expected = [run.agent.predict(row) for row in rows]
    assert set(expected) == {0, 1}
    with TestClient(create_app(fl.load_policy(export))) as client:
        answer = client.post("/predict", json={"observations": rows.tolist()})
        assert answer.json() == {"actions": expected}
        assert client.get("/openapi.json").status_code == 200
    assert json.loads((export / "manifest.json").read_text())["version"] == 3
