"""`fluidrl check`."""

import json

import gymnasium as gym
import odd_envs as odd
import pytest

import fluidrl as fl
from fluidrl.cli import main


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (odd.GlobalNumPy, "global generator np.random"),
        (odd.GlobalPython, "global generator random"),
        (odd.Unseeded, "do not repeat an episode"),
        (odd.OwnBuffer, "reuses its observation buffer"),
        (odd.ClassBuffer, "share one observation buffer"),
        (odd.OneSimulator, "disturb each other"),
        (odd.LateMask, "reset() gave none"),
        (odd.EmptyMask, "allows no action"),
        (odd.OldReset, "seed=None"),
        (odd.OldStep, "terminated, truncated"),
        (odd.Endless, "no time limit"),
        (odd.OutOfBounds, "outside its space"),
        (odd.Timestamps, "float32 cannot show"),
        (odd.AnyForce, "finite bounds"),
        (lambda: gym.wrappers.NormalizeObservation(odd.Plain()), "normalize_observations=true"),
    ],
)
def test_it_names_the_cause(env, cause):
    report = fl.check(env, steps=400)
    assert not report.ok and cause in str(report)


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "Taxi-v4", "fluidrl/Acrobot-v1"]
)
def test_sound_tasks_pass(env):
    report = fl.check(env, steps=400)
    assert report.ok and report.steps_per_second > 0 and "ppo" in report.algorithms
    assert ("td3" in report.algorithms) == (env == "Pendulum-v1")


def test_it_plays_nested_masked_actions_and_advises_on_scale():
    assert fl.check(odd.Cockpit, env_kwargs={"masked": True}, steps=100).ok
    report = fl.check(gym.wrappers.TransformReward(odd.Plain(), lambda x: 1e4 * x), steps=100)
    assert report.ok and "Rewards reach 1e+04. Set normalize_rewards=true." in str(report)


def test_the_commands_status_says_whether_it_found_a_problem(capsys):
    assert main(["check", "odd_envs:Succeeding-v0", "--steps", "50"]) == 0
    assert "is_success, cost" in capsys.readouterr().out
    assert main(["check", "odd_envs:LateMask-v0", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["problems"][0]["kind"] == "play"
