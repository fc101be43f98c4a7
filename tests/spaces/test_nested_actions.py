"""Actions of any space: as rows, in distributions, in training, and out of every export."""

import numpy as np
import pytest
from export_support import make_agent, observations_for, run_c
from fastapi.testclient import TestClient
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from odd_envs import Cockpit
from run_support import SMALL_RUN, outcome

import fluidrl as fl
from fluidrl.agents.builtin import agent_type
from fluidrl.deploy.serving import create_app
from fluidrl.errors import FeedError, SettingsError
from fluidrl.spaces.actions import action_form, flatten_actions, nest_actions, split_actions
from fluidrl.spaces.masks import mask_feed
from fluidrl.spaces.nesting import leaves_of, nest, pick

SEEN = spaces.Box(-1, 1, (3,))
LEAVES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
    spaces.MultiBinary((2, 2)),
    spaces.Box(-2, 3, (2,), np.int8),
    spaces.Box(0, 1, (2,), bool),
    spaces.Box(2**30, 2**30 + 1000, (1,), np.int64),
    spaces.Box(-2, 5, (2, 1)),
    spaces.Box(0.1, 0.3, (), np.float64),
]
EVERYTHING = spaces.Dict(z=spaces.Tuple(LEAVES[:4]), a=spaces.Dict(b=spaces.Tuple(LEAVES[4:])))
NESTS = st.recursive(
    st.sampled_from(LEAVES),
    lambda part: (
        st.lists(part, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), part, min_size=1).map(spaces.Dict)
    ),
    max_leaves=5,
)


def run(build, *arrays):
    program, feed = fl.Program(), {f"x{i}": array for i, array in enumerate(arrays)}
    with fl.program_guard(program):
        results = build(*(fl.layers.data(name, list(x.shape[1:])) for name, x in feed.items()))
    return fl.Executor().run(program, feed, results)


def leaves(value, space):
    return [np.asarray(pick(value, path)) for path, _ in leaves_of(space)]


@given(NESTS, st.integers(0, 99))
def test_an_action_survives_its_flat_row(space, seed):
    space.seed(seed)
    action = space.sample()
    batch = nest(space, (leaf[None] for leaf in leaves(action, space)))
    row = flatten_actions(batch, space).astype(action_form(space)[1])
    (again,) = split_actions(row, space)
    assert space.contains(again)
    for found in (again, nest_actions(row, space)):
        for ours, theirs in zip(leaves(found, space), leaves(action, space), strict=True):
            np.testing.assert_array_equal(ours.reshape(theirs.shape), theirs)


def test_masks_come_as_gymnasium_samples_them_or_flat():
    space, expected = Cockpit.action_space, [[1, 0, 1, 0, 1, 1, 0, 1, 1]]
    mask = {"drive": (np.int8([1, 0, 1]), None), "switches": np.int8([1, 0, 2])}
    assert mask_feed([mask], space).tolist() == mask_feed(expected, space).tolist() == expected
    assert mask_feed([{"switches": np.int8([2, 2, 0])}], space).tolist() == [[1] * 8 + [0]]
    with pytest.raises(FeedError, match="no part 'brake'"):
        mask_feed([{"brake": [1]}], space)
    with pytest.raises(FeedError, match="part 0 has shape"):
        mask_feed([{"drive": ([1, 1], None)}], space)


def test_hybrid_matches_values_worked_out_by_hand(backend):
    rng, counts = np.random.default_rng(0), [3, 2, 2]
    output, other = rng.normal(size=(2, 5, 9)).astype("f")
    log_std, mask = np.float32([[-0.5, 0.3]]), np.tile(np.float32([1, 0, 1, 1, 1, 1, 1]), (5, 1))
    choices = np.stack([2 * rng.integers(2, size=5), *rng.integers(2, size=(2, 5))], axis=1)
    action = np.hstack([choices, rng.normal(size=(5, 2))]).astype("f")

    def build(output, other, mask, action):
        ours, theirs = (fl.models.Hybrid(x, spread(), counts, mask) for x in (output, other))
        return [ours.log_prob(action), ours.entropy(), ours.kl(theirs), ours.mode()]

    def spread():
        return fl.layers.assign(log_std)

    def chances(output):
        parts = np.split(np.exp(output[:, :7].astype(float)) * mask, [3, 5], axis=1)
        return [part / part.sum(1, keepdims=True) for part in parts]

    std, ours, theirs = np.exp(log_std), chances(output), chances(other)
    density = np.exp(-0.5 * ((action[:, 3:] - output[:, 7:]) / std) ** 2) / std / (2 * np.pi) ** 0.5
    chance = np.prod([p[range(5), choices[:, i]] for i, p in enumerate(ours)], axis=0)
    p, q = (np.hstack(x)[:, mask[0] > 0] for x in (ours, theirs))
    expected = [
        np.log(chance * density.prod(1)),
        -(p * np.log(p)).sum(1) + np.log(std * (2 * np.pi * np.e) ** 0.5).sum(),
        (p * np.log(p / q)).sum(1) + (0.5 * ((output - other)[:, 7:] / std) ** 2).sum(1),
        np.column_stack([*(part.argmax(1) for part in ours), output[:, 7:]]),
    ]
    for found, wanted in zip(run(build, output, other, mask, action), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def test_choices_of_one_size_are_drawn_independently():
    def build(logits):
        return [fl.models.MultiCategorical(logits, [2, 2], grouped=True).sample()]

    fl.seed(0)
    (drawn,) = run(build, np.tile(np.log(np.float32([0.2, 0.8, 0.6, 0.4])), (20_000, 1)))
    shares = np.bincount(drawn @ [2, 1]) / len(drawn)
    np.testing.assert_allclose(shares, [0.12, 0.08, 0.48, 0.32], atol=0.015)


@pytest.mark.parametrize("space", [*LEAVES[2:6], spaces.Tuple(LEAVES[:2])], ids=str)
def test_a_policy_acts_inside_its_space(space):
    agent = make_agent("ppo", SEEN, space)
    batch, _ = observations_for(agent, 60)
    rows = flatten_actions(agent.predict(np.stack(batch) * 9), space)
    assert all(map(space.contains, split_actions(rows, space)))
    assert len(np.unique(rows, axis=0)) > 1


@pytest.mark.parametrize("kind", ["paddle", "onnx", "c"])
def test_exports_and_the_server_give_the_environments_own_structure(kind, tmp_path):
    agent = make_agent("ppo", SEEN, EVERYTHING, masked=True)
    batch, masks = observations_for(agent, 20)
    expected = agent.predict(batch, masks)
    policy = fl.load_policy(fl.export(agent, tmp_path / "out", kind))
    found = policy.predict(batch, masks)
    request = {"observations": np.stack(batch).tolist(), "action_mask": masks.tolist()}
    with TestClient(create_app(policy)) as client:
        served = client.post("/predict", json=request).json()["actions"]
    assert isinstance(found["z"], tuple)
    for path, leaf in leaves_of(EVERYTHING):
        ours, theirs = pick(found, path), pick(expected, path)
        assert ours.dtype == theirs.dtype == leaf.dtype and ours.shape == (20, *leaf.shape)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=1e-4)
        np.testing.assert_array_equal(np.array(pick(served, path), leaf.dtype), ours)


COCKPIT_IN_C = """
#include <stdio.h>
#include "policy.h"
int main(void) {
  char workspace[POLICY_WORKSPACE_BYTES(1)];
  const float seen[7] = {0, 1, 0, 0.5f, 1, -1, 1};
  int64_t gear, switches[3];
  float throttle;
  if (policy_predict(1, seen, &gear, &throttle, switches, workspace, sizeof workspace)) return 1;
  printf("%d %.9g %d %d %d", (int)gear, throttle, (int)switches[0], (int)switches[1],
         (int)switches[2]);
  return 0;
}
"""


def test_c_has_an_argument_for_each_leaf(tmp_path):
    agent = make_agent("ppo", Cockpit.observation_space, Cockpit.action_space)
    printed = run_c(COCKPIT_IN_C, [fl.export(agent, tmp_path / "out", "c")], tmp_path)
    expected = flatten_actions(agent.predict([[0, 1, 0, 0.5, 1, -1, 1]]), Cockpit.action_space)
    np.testing.assert_allclose(np.float64(printed.split()), expected[0], atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        *(pytest.param(x, {}, marks=pytest.mark.slow) for x in ("impala", "pg", "a2c", "a3c")),
        ("ppo", {"loss": "kl", "batch_size": 16}),
        pytest.param(
            "ppo",
            {"recurrent": "gru", "sequence_length": 4, "batch_size": 16},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_masked_nested_actions_train_and_resume(algorithm, settings, tmp_path):
    keys = SMALL_RUN | {"steps": 64, "eval_every": 32, "num_envs": 2, "rollout_steps": 8}
    keys |= {"env_kwargs": {"masked": True}, "backend": "paddle", "quiet": True, **settings}
    whole = fl.train(algorithm, "odd_envs:Cockpit-v0", out=tmp_path / "whole", **keys)
    keys |= {"out": tmp_path / "halves", "callbacks": [lambda progress: False]}
    halves = fl.resume(fl.train(algorithm, "odd_envs:Cockpit-v0", **keys), quiet=True)
    assert whole.summary["updates"] > 0 and outcome(whole.path) == outcome(halves.path)


@pytest.mark.parametrize("space", [Cockpit.action_space, LEAVES[2], LEAVES[3]], ids=str)
@pytest.mark.parametrize("algorithm", ["dqn", "sac"])
def test_a_refusal_names_the_algorithms_that_can(algorithm, space):
    with pytest.raises(SettingsError, match=r"that can: pg, a2c, a3c, ppo, impala\.$"):
        agent_type(algorithm)(SEEN, space)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_ppo_learns_a_nested_action_and_its_c_export_scores_the_same(seed, tmp_path):
    trained = fl.train("ppo", "odd_envs:Cockpit-v0", seed=seed, out=tmp_path / "run", quiet=True)
    score = fl.evaluate(trained, episodes=50).mean_return
    shipped = fl.evaluate(fl.export(trained, tmp_path / "c", "c"), episodes=50).mean_return
    print(score, shipped)
    assert score >= 0.9 * 30 and shipped == pytest.approx(score, abs=1e-4)
