import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from program_support import assert_same, run_manual_page, run_python
from tiny_envs import AnySpaces

import fluidrl as fl
from fluidrl.agents.world.simple import SimPLeAgent
from fluidrl.envs.falling_block import FallingBlock
from fluidrl.errors import SettingsError

ROOT = Path(__file__).parents[2]
GAME = "fluidrl.envs:FallingBlock-v0"
SMALL = {"model_filters": 16, "model_hidden_size": 32, "hidden_sizes": [16], "imagined_envs": 16}
TINY = {**SMALL, "learning_starts": 20, "train_every": 10, "model_updates": 1, "rollout_steps": 3}
TINY |= {"model_batch_size": 4, "buffer_size": 30, "imagined_rollouts": 1}
# With one frame, the compiled model is the one that test_world_model.py uses.
STACKS = [1, pytest.param(3, marks=pytest.mark.slow)]


def start(env, steps, **settings):
    settings = TINY | {"frame_stack": 1} | settings
    agent = SimPLeAgent(env.observation_space, env.action_space, settings, seed=0)
    return fl.Loop(agent, env, steps=steps)


@pytest.mark.parametrize("frames", STACKS)
def test_a_resumed_run_ends_with_the_same_bytes_and_exports(frames, tmp_path):
    options = {**TINY, "steps": 60, "num_envs": 2, "log_every": 7, "eval_every": 25}
    options |= {"frame_stack": frames, "eval_episodes": 2, "quiet": True}
    whole = fl.train("simple", GAME, out=tmp_path / "whole", **options)
    cut = fl.train(
        "simple", GAME, out=tmp_path / "cut", callbacks=lambda p: p.env_steps < 35, **options
    )
    assert 0 < cut.summary["updates"] < whole.summary["updates"]
    fl.resume(cut, quiet=True)
    for name in ("metrics.csv", "checkpoints/last.safetensors", "checkpoints/best.safetensors"):
        assert (cut / name).read_bytes() == (whole / name).read_bytes()
    policy = fl.load_policy(fl.export(cut, tmp_path / "policy", checkpoint="last"))
    stacks = np.random.default_rng(0).integers(2, size=(50, *whole.agent.observation_space.shape))
    assert_same([policy.predict(stacks)], [whole.agent.predict(stacks)])


def test_real_steps_are_counted_and_reach_the_policy_only_through_the_model():
    calls = []

    class Paying(gym.Wrapper):
        def step(self, action):
            calls.append(action)
            observation, _, *rest = self.env.step(action)
            return observation, self.rate * action, *rest

    def policy_after_training(rate, fit):
        Paying.rate = rate
        loop = start(Paying(FallingBlock()), 50)
        world = loop.agent.world
        if not fit:
            world.learn = lambda *_: dict.fromkeys(world.learn_routine.outputs, 0.0)
        calls.clear()
        loop.advance(40)
        assert len(calls) == loop.env_steps == 40
        # Three rounds, each of two epochs over one minibatch.
        assert loop.metrics()["imagined_steps"] == 3 * 16 * 3 and loop.updates == 3 * 2
        return np.concatenate(loop.agent.alg.get_weights(), axis=None)

    assert_same([policy_after_training(1, False)], [policy_after_training(-1, False)])
    assert (policy_after_training(1, True) != policy_after_training(-1, True)).any()


def test_fits_and_rates_follow_the_real_steps_and_rollouts_start_from_real_frames():
    seen, rates, starts = set(), [], []

    class Watched(gym.ObservationWrapper):
        def observation(self, observation):
            seen.add(np.asarray(observation, np.uint8).tobytes())
            return observation

    loop = start(Watched(FallingBlock()), 100, learning_starts=25, model_updates=2)
    agent, inner = loop.agent, loop.recording.saved["imagination"].loop
    learn, advance, now = agent.world.learn, inner.advance, inner.recording.envs.observations
    agent.world.learn = lambda steps, rate: (rates.append(rate), learn(steps, rate))[1]
    inner.advance = lambda x: (starts.append(now["obs"].array.copy()), advance(x))
    loop.advance(24)
    assert not rates
    loop.advance(25)
    assert len(rates) == 2 * 2 and not starts
    loop.advance(40)
    # A schedule is read as it stood before the steps that are being learned from.
    np.testing.assert_allclose(rates, 3e-3 * (1 - 0.009 * np.repeat([24, 24, 29, 39], 2)), 1e-6)
    np.testing.assert_allclose(agent.learn_inputs["learning_rate"], 1e-3 * (1 - 30 / 100), 1e-6)
    assert len(starts) == 2
    for frames in starts:
        assert {frame.tobytes() for frame in frames} <= seen and len(np.unique(frames, axis=0)) > 1


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (spaces.Box(-1, 1, (4,)), "not an image"),
        (spaces.Discrete(5), "not an image"),
        (spaces.Dict(screen=spaces.MultiBinary((8, 8))), "not an image"),
        (spaces.Box(0, 1, (8, 8, 1)), "are floats"),
        (spaces.Box(-1, 1, (8, 8), np.int64), "outside 0 to 255"),
        (spaces.Box(0, 255, (84, 84), np.uint8), "too large"),
        (spaces.MultiBinary((8, 8, 17)), "too large"),
    ],
)
def test_other_observations_are_refused_before_training(space, cause, tmp_path):
    env = AnySpaces(space, spaces.Discrete(2), False)
    with pytest.raises(SettingsError, match=f"{cause}.* Supported: one image"):
        fl.train("simple", env, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"latent_bits": 6}, "multiple of 4"), ({"recurrent": True}, "cannot be recurrent")],
)
def test_impossible_settings_are_refused(settings, message, tmp_path):
    with pytest.raises(SettingsError, match=message):
        fl.train("simple", GAME, out=tmp_path, **settings)


@pytest.mark.slow
def test_the_loop_learns(tmp_path):
    run = fl.train("simple", GAME, steps=5000, out=tmp_path, **SMALL)
    assert fl.evaluate(run, episodes=300).mean_return > 0.75


@pytest.mark.slow
def test_the_example(tmp_path):
    pytest.importorskip("minatar")
    example = ROOT / "examples/world_model.py"
    results = json.loads(run_python(example, "--json", "--steps", 2500, cwd=tmp_path).stdout)
    score = fl.evaluate((tmp_path / results["gif"]).parent, episodes=100, seed=500_000)
    assert (results["real_steps"], results["real_return"]) == (2500, score.mean_return)
    with Image.open(tmp_path / results["gif"]) as gif:
        assert gif.n_frames == 200 and gif.width == 2 * gif.height


@pytest.mark.slow
def test_the_code_in_the_page_runs(tmp_path):
    run_manual_page("world-model.md", tmp_path)
