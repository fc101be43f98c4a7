"""Every built-in algorithm gives the same bits in C, in Python, and however its run is cut."""

from functools import partial

import numpy as np
import pytest
from agent_support import NESTED, NORMALIZED, SCREEN, VECTOR, parts, start
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from tiny_envs import AnySpaces, Endless, assert_same

import fluidrl as fl
from fluidrl.agents.registry import ALGORITHMS
from fluidrl.envs.bit_flip import BitFlip
from fluidrl.envs.falling_block import FallingBlock
from fluidrl.stepping.playing import run_episodes

PICK, THREE = spaces.Discrete(4, start=2), spaces.Discrete(3)
CHOICES = spaces.MultiDiscrete([2, 3], start=[1, -1])
TORQUES = spaces.Box(0.1, 0.3, (2, 1), np.float64)
ODD_BOX = spaces.Box(np.array([[0.1], [-40.0]]), np.array([[0.3], [7.0]]), dtype=np.float64)
MIXED, SEEN = spaces.Dict(x=VECTOR, screen=SCREEN), spaces.Dict(screen=SCREEN, rest=NESTED)

REPLAY = {"learning_starts": 10, "batch_size": 8, "buffer_size": 40}
Q, DDPG = REPLAY | {"target_every": 7}, REPLAY | {"anneal_learning_rate": True}
RICH_Q = Q | NORMALIZED | {"prioritized": True, "n_step": 3, "dueling": True, "frame_stack": 2}
RICH_Q |= {"num_envs": 3, "train_every": 5, "updates_per_train": 2, "epsilon_persistence": 0.5}
ROLLOUT = {"num_envs": 2, "rollout_steps": 4}
PPO = ROLLOUT | {"epochs": 2, "batch_size": 3}
ANNEALED = {"anneal_learning_rate": True, "entropy_weight": 0.1, "anneal_entropy_weight": True}
TRACES = {"num_envs": 3, "rollout_steps": 4, "buffer_size": 50, "learning_starts": 30}
AVERAGE = {"gamma": 1.0, "average_reward_rate": 0.05, "normalize_rewards": False}
MEMORY = {"recurrent": True, "recurrent_size": 3, "sequence_length": 3, "batch_size": 6}
MEMORY_Q = MEMORY | {"burn_in": 2, "learning_starts": 0, "buffer_size": 30, "train_every": 4}
# The sizes of tests/world, whose compiled programs this shares.
WORLD = {"model_filters": 16, "model_hidden_size": 32, "hidden_sizes": [16], "imagined_envs": 16}
WORLD |= {"learning_starts": 20, "train_every": 10, "model_updates": 1, "rollout_steps": 3}
WORLD |= {"model_batch_size": 4, "buffer_size": 30, "imagined_rollouts": 1, "frame_stack": 1}


def free(observations, actions):
    return partial(AnySpaces, observations, actions)


def masked(observations, actions):
    return partial(AnySpaces, observations, actions, masked=True)


def rivals():
    from team_support import joint_rivals

    return joint_rivals()


EXPORTED = [
    ("a2c", masked(NESTED, PICK), ROLLOUT | ANNEALED | NORMALIZED),
    ("a3c", free(VECTOR, TORQUES), ROLLOUT | ANNEALED | NORMALIZED),
    ("ppo", masked(VECTOR, CHOICES), PPO | {"loss": "kl", "value_clip": 0.1}),
    (
        "ppo",
        free(SCREEN, TORQUES),
        PPO | {"anneal_clip": True, "shared_torso": True, "batch_size": 4},
    ),
    ("impala", masked(VECTOR, CHOICES), ROLLOUT | NORMALIZED | {"epochs": 2}),
    ("ddpg", free(MIXED, ODD_BOX), DDPG | {"train_every": 8}),
    (
        "td3",
        free(VECTOR, ODD_BOX),
        DDPG | {"policy_delay": 3, "num_envs": 3, "updates_per_train": 2},
    ),
    ("sac", free(NESTED, ODD_BOX), DDPG | NORMALIZED | {"n_step": 3, "frame_stack": 2}),
    ("tqc", free(VECTOR, ODD_BOX), DDPG | {"quantiles": 4, "optimizer": "adamw"}),
    ("sac", masked(VECTOR, PICK), DDPG | {"prioritized": True}),
    ("rainbow", masked(VECTOR, PICK), Q | {"atoms": 5, "overlap": True}),
    ("ensemble-ddpg", free(VECTOR, ODD_BOX), DDPG | {"members": 2, "prioritized": True}),
]
CASES = [
    *EXPORTED,
    ("dqn", masked(NESTED, PICK), RICH_Q),
    ("dqn", Endless, Q | AVERAGE | {"normalize_observations": False, "target_decay": 0.5}),
    ("pg", masked(VECTOR, CHOICES), {"rollout_steps": 1}),
    ("a2c", Endless, ROLLOUT | AVERAGE),
    (
        "ppo",
        masked(VECTOR, PICK),
        MEMORY | NORMALIZED | {"num_envs": 2, "rollout_steps": 7, "epochs": 2},
    ),
    ("acer", masked(VECTOR, PICK), TRACES),
    ("maddpg", rivals, DDPG | {"hidden_sizes": [16], "activation": "tanh", "num_envs": 2}),
    ("dqn", partial(BitFlip, 3), Q | {"her": True, "prioritized": True, "num_envs": 2}),
]
PARTS = ["double", "dueling", "prioritized", "noisy", "distributional"]
SLOW = [
    ("pqn", masked(SCREEN, PICK), PPO),
    ("pcl", masked(VECTOR, spaces.MultiDiscrete([2, 3])), TRACES | {"path_length": 3}),
    ("simple", FallingBlock, WORLD),
    ("al", masked(VECTOR, THREE), Q | {"exploration": "boltzmann", "sarsa": True}),
    ("pal", masked(SCREEN, THREE), Q | {"optimizer": "centered_rmsprop"}),
    ("dpp", masked(VECTOR, THREE), Q | {"exploration": "boltzmann"}),
    ("pg", free(MIXED, TORQUES), ROLLOUT | NORMALIZED | {"anneal_learning_rate": True}),
    ("qrdqn", masked(VECTOR, THREE), Q | {"quantiles": 4}),
    *(("rainbow", masked(SCREEN, PICK), Q | {part: False}) for part in PARTS),
    ("rainbow", masked(VECTOR, PICK), MEMORY_Q),
    ("qrdqn", masked(VECTOR, PICK), MEMORY_Q),
    ("pal", masked(SEEN, PICK), MEMORY_Q | {"epsilon_persistence": 0.5}),
    ("dpp", masked(SCREEN, PICK), MEMORY_Q | {"recurrent": "lstm", "prioritized": True}),
]


def assert_same_runs(begin, between=lambda loop: None):
    """One run is whole, one walked in Python, and one goes back and forth through its state."""
    whole, walked = begin(), begin(in_c=False)
    first, second = begin(), begin(seed=1, in_c=False)
    whole.advance()
    walked.advance()
    for until in (1, 29, 30, 57, 100):
        first.advance(until)
        assert 0 <= first.env_steps - until < first.num_envs
        between(first)
        for source, target in zip(parts(first), parts(second), strict=True):
            target.set_state(source.get_state())
        first, second = second, first
    assert whole.updates >= 10 and tuple(whole.metrics()) == whole.metric_names
    for other in (walked, first):
        assert whole.metrics() == other.metrics()
        for ours, theirs in zip(parts(whole), parts(other), strict=True):
            assert_same(ours.get_state(), theirs.get_state())
    return str(whole).splitlines()[0].split()[-1]


def playing(make):
    def play(loop):
        run_episodes(
            loop.agent.predict, make, 2, seed=0, frame_stack=loop.agent.settings.frame_stack
        )

    return play


@pytest.mark.parametrize(
    ("name", "make", "settings"),
    [*CASES, *(pytest.param(*x, marks=pytest.mark.slow) for x in SLOW)],
)
def test_a_run_is_the_same_in_either_walker_however_it_is_cut(name, make, settings, monkeypatch):
    monkeypatch.setenv("FLUIDRL_BACKEND", "native")
    assert assert_same_runs(partial(start, name, make, **settings), playing(make)) == "C"


def test_every_algorithm_has_a_case():
    # Those that step no environment are resumed in tests/offline.
    assert {name for name, *_ in CASES + SLOW} | {"bc", "iql", "td3-bc"} == ALGORITHMS.keys()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("a2c", ROLLOUT | AVERAGE), ("dqn", Q | AVERAGE | {"normalize_observations": False})],
)
def test_so_is_one_whose_environments_spend_steps_on_resets(name, settings):
    assert_same_runs(lambda **how: start(name, SyncVectorEnv([Endless] * 2), **how, **settings))


@pytest.mark.slow
def test_so_is_recurrent_dqn_on_the_reference_back_end(monkeypatch):
    monkeypatch.setenv("FLUIDRL_BACKEND", "paddle")
    make = masked(NESTED, PICK)
    settings = MEMORY_Q | {"prioritized": True, "num_envs": 3, "frame_stack": 2}
    assert assert_same_runs(partial(start, "dqn", make, **settings), playing(make)) == "Python"


@pytest.mark.parametrize(("name", "make", "settings"), EXPORTED)
def test_the_export_of_a_trained_agent_agrees(name, make, settings, tmp_path):
    loop, env = start(name, make, **settings), make()
    loop.advance()
    env.reset(seed=0)
    agent = loop.agent
    batch, mask = [agent.observation_space.sample() for _ in range(10)], None
    if agent.masked:
        mask = [np.hstack(env.reset()[1]["action_mask"]) for _ in batch]
    actions = fl.load_policy(fl.export(agent, tmp_path / "policy")).predict(batch, action_mask=mask)
    assert all(map(agent.action_space.contains, actions))
    tolerance = 1e-4 if agent.action_space == ODD_BOX else 1e-5
    np.testing.assert_allclose(actions, agent.predict(batch, mask), atol=tolerance)
