"""The introductory examples and the manual's code run as a user would run them."""

import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from own_agent_support import cart, cart_returns, example
from program_support import run_manual_page, run_python
from run_support import rows_of

import fluidrl as fl
from fluidrl import layers

ROOT = Path(__file__).parents[1]


def run_example(name, *arguments, folder):
    return run_python(ROOT / "examples" / name, *arguments, cwd=folder)


def test_the_hand_written_agent_learns(tmp_path):
    assert float(run_example("cartpole_dqn.py", folder=tmp_path).stdout.split()[-1]) >= 475


@pytest.mark.slow
def test_an_algorithm_in_one_method_learns(tmp_path):
    output = run_example("simple_policy_optimization.py", folder=tmp_path).stdout
    assert float(output.split()[-1]) >= 475


@pytest.mark.slow
def test_the_hand_written_agents_final_policy_solves_the_task_on_nearly_every_seed(tmp_path):
    outputs = (run_example("cartpole_dqn.py", seed, folder=tmp_path).stdout for seed in range(10))
    assert sum(float(output.split()[-1]) >= 475 for output in outputs) >= 9


def test_it_learns_in_a_plain_loop_too():
    fl.seed(0)
    agent, rng, env = cart(), np.random.default_rng(0), gym.make("CartPole-v1")
    agent.alg.model.sync_weights_to(agent.alg.target)
    replay = {
        name: np.zeros((100_000, *data.shape[1:]), data.dtype)
        for name, data in agent.learn_program.feeds.items()
    }
    obs, _ = env.reset(seed=0)
    for step in range(100_000):
        act = agent.sample(obs, epsilon=max(0.05, 1 - step / 10_000))
        next_obs, reward, terminated, truncated, _ = env.step(act)
        row = obs, act, reward, next_obs, terminated
        for column, value in zip(replay.values(), row, strict=True):
            column[step] = value
        obs = env.reset()[0] if terminated or truncated else next_obs
        if step >= 1_000:
            rows = rng.integers(step, size=64)
            agent.learn({name: column[rows] for name, column in replay.items()})
        if step % 250 == 0:
            agent.alg.model.sync_weights_to(agent.alg.target)
        if step % 2_000 == 0 and np.mean(cart_returns(agent, 10)) >= 475:
            return
    pytest.fail("It never reached 475.")


def sail(agent, episodes=50):
    """The mean return and fuel a step of the boat's policy, with its physics in NumPy."""
    grips = np.random.default_rng(0).random((100, episodes))
    speed, total, fuel = np.zeros(episodes), 0.0, 0.0
    for grip in grips:
        feed = {"obs": np.stack([speed, grip], axis=1)}
        (action,) = agent.executor.run(agent.predict_program, feed, [agent.predict_action])
        push = action[:, 0].clip(-1, 1)
        speed = (speed + grip * push) / 2
        total, fuel = total + speed.mean(), fuel + (push**2).mean() / 100
    return total, fuel


@pytest.mark.slow
def test_constrained_ppo_keeps_to_a_limit_that_binds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main = example("constrained_ppo.py")["main"]
    limited, free = main(limit=0.2), main(limit=np.inf)
    distance, fuel = sail(limited.agent)
    # At best, push = sqrt(3 · limit) · grip, and 99 steps' worth of push · grip is covered.
    assert distance == pytest.approx(99 * np.sqrt(0.2 / 3), rel=0.04)
    assert 0.18 < fuel < 0.21
    assert float(rows_of(limited)[-1]["cost"]) == pytest.approx(0.2, abs=0.015)
    assert float(rows_of(limited)[-1]["price"]) > 0 == float(rows_of(free)[-1]["price"])
    distance, fuel = sail(free.agent)
    assert distance > 45 and fuel > 0.8


@pytest.mark.slow
def test_training_a_built_in_agent(tmp_path):
    output = run_example("train_builtin.py", 1500, folder=tmp_path).stdout
    curve = tmp_path / output.split("learning curve: ")[1].strip()
    assert curve.read_bytes().startswith(b"\x89PNG")


def test_the_syncing_tests_pass(tmp_path):
    example = ROOT / "examples" / "sync_weights_test.py"
    result = run_python("-m", "pytest", "-p", "no:cacheprovider", example, cwd=tmp_path)
    assert "7 passed" in result.stdout


def test_deploying(tmp_path):
    # Random play scores about 22, and always pushing one way about 9.
    assert float(run_example("deploy_policy.py", folder=tmp_path).stdout.split()[-1]) >= 200
    assert (tmp_path / "policy" / "manifest.json").exists()


def test_the_code_in_the_programs_page_runs(tmp_path):
    run_manual_page("programs.md", tmp_path)


def test_the_layer_reference_names_every_layer():
    named = re.findall(r"`(\w+)[`(]", (ROOT / "docs/layers.md").read_text())
    assert set(layers.__all__) - set(named) == set()
