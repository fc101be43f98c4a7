import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from fluidrl.errors import SettingsError


@pytest.mark.parametrize("name", ["CartPoleNoVelocity-v0", "CueRecall-v0"])
def test_gymnasium_accepts_them(name):
    check_env(gym.make(f"fluidrl.envs:{name}").unwrapped, skip_render_check=True)


def test_cartpole_shows_position_and_angle_only():
    envs = gym.make("fluidrl.envs:CartPoleNoVelocity-v0"), gym.make("CartPole-v1")
    assert envs[0].spec.max_episode_steps == 500
    results = [env.reset(seed=1) for env in envs]
    for _ in range(8):
        ours, theirs = results
        assert ours[0].tolist() == theirs[0][[0, 2]].tolist() and ours[1:] == theirs[1:]
        results = [env.step(1) for env in envs]


@pytest.mark.parametrize("offset", [0, 1])
def test_the_cue_is_asked_for_after_ten_blanks(offset):
    env, seen = gym.make("fluidrl.envs:CueRecall-v0"), set()
    for seed in range(20):
        cue = int(np.argmax(env.reset(seed=seed)[0]))
        seen.add(cue)
        steps = [env.step((cue + offset) % 4) for _ in range(12)]
        assert [step[0].tolist() for step in steps[:11]] == [[0] * 5] * 10 + [[0, 0, 0, 0, 1]]
        assert [step[1:3] for step in steps] == [(0, False)] * 11 + [(1 - offset, True)]
    assert seen == {0, 1, 2, 3}


def test_bad_options_are_refused():
    with pytest.raises(SettingsError, match="delay"):
        gym.make("fluidrl.envs:CueRecall-v0", delay=-1)
