"""An actor as its pool calls it. No Ray is started here."""

import pickle
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from agent_support import NORMALIZED
from own_agent_support import cart
from tiny_envs import Counter, assert_same

import fluidrl as fl
from fluidrl.errors import SettingsError
from fluidrl.loop.halves import LearnerLoop
from fluidrl.training.config import arrange, build_config, with_presets
from fluidrl.training.distributed import actor as actors
from fluidrl.training.distributed.driver import Failure
from fluidrl.training.distributed.shipping import Surroundings
from fluidrl.training.task import Task, build_agent, describe_spaces


def make_actor(name, env=Counter, backend="paddle", **settings):
    layer = {"algorithm": name, "hidden_sizes": [8], "rollout_steps": 4, "backend": backend}
    config, task = build_config(arrange(layer | NORMALIZED | settings)), Task(env)
    source = task.environments(config).source
    spaces = source.observation_space, source.action_space, source.masked
    envs = actors.stand_ins(config, spaces)
    learner = LearnerLoop(build_agent(config, describe_spaces(envs), None, backend), envs, steps=99)
    recipe = actors.Recipe(config, task, {}, spaces, None)
    return actors.Actor(Surroundings(), pickle.dumps(recipe)), learner


def collect(actor, learner, begin=None):
    while (delivery := pickle.loads(actor.collect(pickle.dumps(learner.policy()), begin))) is None:
        begin = None
    assert not isinstance(delivery, Failure), delivery.trace
    return delivery


def dock():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dock_c.py"))["dock"]()


@pytest.mark.parametrize(
    ("env", "stack"),
    [
        (Counter, 1),
        pytest.param(Counter, 3, marks=pytest.mark.slow),
        ("fluidrl/CartPole-v1", 2),
        pytest.param(dock, 1, marks=pytest.mark.slow),
    ],
)
def test_a_rollout_cut_into_calls_is_repeated_from_the_rewound_state(env, stack, monkeypatch):
    (first, learner), (second, _) = (make_actor("impala", env, frame_stack=stack) for _ in "12")
    earlier = collect(first, learner, (1, None))
    expected = collect(first, learner)
    monkeypatch.setattr(actors, "_SECONDS_PER_CALL", -1)
    found = collect(second, learner, (2, pickle.loads(first.get_state(True))))
    assert (found.ring["fields"]["action"] != earlier.ring["fields"]["action"]).any()
    assert found.tally == expected.tally
    assert_same(found.moments, expected.moments)
    (_, other) = make_actor("impala", env, frame_stack=stack)
    learner.consume([expected])
    other.consume([found])
    assert_same(other.agent.get_weights(), learner.agent.get_weights())


def test_actors_with_two_seeds_explore_differently():
    (first, learner), (second, _) = (make_actor("impala", Endless) for _ in "12")
    found = [collect(actor, learner, (seed, None)) for seed, actor in enumerate((first, second))]
    assert np.not_equal(*(x.ring["fields"]["action"] for x in found)).any()


class Endless(Counter):
    def reset(self, *, seed=None, options=None):
        return self.buffer, {}

    def step(self, action):
        return self.buffer, 0.0, False, False, {}


def test_a_rollout_does_not_copy_the_episodes_actions():
    actor, learner = make_actor("impala", Endless)
    collect(actor, learner, (1, None))
    earlier = pickle.loads(actor.get_state(False))
    source = earlier["environments"]["source"]
    actions = source["actions"]
    long = source["actions"] = np.zeros((10_000, *actions.shape[1:]), actions.dtype)
    collect(actor, learner, (1, earlier))
    # The log takes its spare room now.
    collect(actor, learner)
    tracemalloc.start()
    try:
        collect(actor, learner)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    rewound = pickle.loads(actor.get_state(True))
    assert len(rewound["environments"]["source"]["actions"]) == len(long) + 8
    assert peak < long.nbytes / 2


WITHOUT_PADDLE = """
import pickle, sys
from fluidrl.training.distributed.actor import Actor, Surroundings
recipe, policy = pickle.load(sys.stdin.buffer)
delivery = pickle.loads(Actor(Surroundings(), recipe).collect(policy, (0, None)))
assert delivery is None or delivery.values, delivery
assert "paddle" not in sys.modules
"""


def test_each_side_compiles_its_own_programs_and_a_second_actor_needs_no_paddle():
    actor, learner = make_actor("a3c", "CartPole-v1", backend="native")
    assert pickle.loads(actor.prepare()) is None
    names = "sample_program", "value_program", "learn_program", "apply_program"
    for agent, runs in ((actor._agent, names[:3]), (learner.agent, names[3:])):
        assert tuple(name for name in names if getattr(agent, name).compiled) == runs
    assert "in C" in str(learner) and "[Python]" not in str(learner)
    given = pickle.dumps((actor._pickled_recipe, pickle.dumps(learner.policy())))
    command = sys.executable, "-c", WITHOUT_PADDLE
    done = subprocess.run(command, input=given, capture_output=True, cwd=Path(__file__).parent)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize(
    ("name", "env", "options", "message"),
    [
        ("dqn", "CartPole-v1", {"actors": 2}, "dqn cannot use actors; a2c, a3c, ppo, impala can"),
        ("ppo", "CartPole-v1", {"actors": 0}, "'actors' must be at least 1"),
        ("ppo", "CartPole-v1", {"ray_address": "127.0.0.1:1"}, "needs a number of actors"),
        ("ppo", gym.make("CartPole-v1"), {"actors": 2}, "need an id or a function"),
    ],
)
def test_impossible_requests_are_refused(name, env, options, message, tmp_path):
    with pytest.raises(SettingsError, match=message):
        fl.train(name, env, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_an_agent_that_exists_cannot_use_actors(tmp_path):
    with pytest.raises(SettingsError, match="pass a function that makes this one"):
        fl.train(cart(), "CartPole-v1", actors=2, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_actors_have_presets_of_their_own():
    alone, remote = (
        build_config(with_presets(arrange({"algorithm": "impala", **extra}), "CartPole-v1"))
        for extra in ({}, {"actors": 2})
    )
    assert remote.settings.learning_rate < alone.settings.learning_rate
    assert remote.settings.rollout_steps == alone.settings.rollout_steps
    assert "actors" not in alone.to_mapping()
