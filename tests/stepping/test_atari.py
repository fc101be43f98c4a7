"""Atari games: their ids and options, and seeded resets that load no ROM."""

import numpy as np
import pytest

import fluidrl as fl
from fluidrl.errors import SettingsError


def play(env, seed, steps=150):
    frames = [env.reset(seed=seed)[0]]
    frames += [env.step(action % env.action_space.n)[0] for action in range(steps)]
    return np.stack(frames)


@pytest.mark.parametrize("game", ["ALE/Breakout-v5", "ALE/Seaquest-v5"])
def test_a_seed_fixes_an_episode_whatever_came_before(game):
    fresh, used = fl.make_env(game), fl.make_env(game)
    other = play(used, 1, 333)
    used.unwrapped.ale.loadROM = None
    expected = play(fresh, 2)
    np.testing.assert_array_equal(play(used, 2), expected)
    assert (other[:151] != expected).any()


@pytest.mark.parametrize(("game", "share"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0)])
def test_actions_stick_as_often_as_the_id_says(game, share):
    env, taken = fl.make_env(game, env_kwargs={"frameskip": 1}), []
    env.reset(seed=0)
    emulator = env.unwrapped.ale
    emulator._ale = type("Noting", (), {"act": lambda _, action, strength: taken.append(action)})()
    for action in range(4000):
        emulator.act(action)
    assert np.mean(np.array(taken, object) != np.arange(4000)) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize(
    ("game", "options", "shape"),
    [
        ("Pong-v4", {}, (84, 84)),
        ("ALE/Backgammon-v5", {}, (84, 84)),
        ("ALE/Pong-v5", {"continuous": True}, (84, 84)),
        ("ALE/Pong-v5", {"obs_type": "ram", "frameskip": [2, 5]}, (128,)),
    ],
)
def test_ids_and_options_work(game, options, shape):
    env = fl.make_env(game, env_kwargs=options)
    env.reset(seed=0)
    assert env.step(env.action_space.sample())[0].shape == shape


def test_a_bad_option_is_refused_with_the_reason():
    with pytest.raises(SettingsError, match="from 0 to 1"):
        fl.make_env("ALE/Pong-v5", env_kwargs={"repeat_action_probability": 2})
    for options in ({"screen_rows": [50, 40]}, {"screen_size": 4.0}):
        with pytest.raises(SettingsError, match=next(iter(options))):
            fl.make_env("ALE/Pong-v5", env_kwargs=options)


def test_a_cropped_frame_has_the_means_of_the_screens_blocks():
    options = {"repeat_action_probability": 0, "screen_rows": [34, 194], "screen_size": 40}
    env = fl.make_env("ALE/Pong-v5", env_kwargs=options)
    frame = play(env, 0, 40)[-1]
    blocks = np.maximum(*env.obs_buffer)[34:194].reshape(40, 4, 40, 4)
    assert len(np.unique(frame)) > 3
    np.testing.assert_allclose(frame, blocks.mean(axis=(1, 3)), atol=0.5)
