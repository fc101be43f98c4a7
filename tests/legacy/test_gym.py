"""The Gym 0.18 interface."""

import copy
import json
import pickle
import runpy
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from fluidrl.legacy import gym, install
from fluidrl.legacy.gym import window
from fluidrl.legacy.gym.envs.classic_control import CartPoleEnv
from fluidrl.legacy.parl.env import atari_wrappers

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "recorded" / "gym_traces.json").read_text())


@pytest.fixture(scope="module")
def traces():
    install()
    return runpy.run_path(HERE / "programs" / "gym_traces.py")["traces"]


@pytest.fixture
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(window.sys, "platform", "linux")
    window._window.cache_clear()
    yield
    window._window.cache_clear()


@pytest.mark.parametrize("name", RECORDED)
def test_seeded_results_are_the_originals(traces, name):
    np.testing.assert_allclose(np.ravel(traces[name]), RECORDED[name], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "needs", "shape", "limit"),
    [
        ("LunarLander-v2", "Box2D", (8,), 1000),
        ("BipedalWalker-v2", "Box2D", (24,), 1600),
        ("Taxi-v2", "gymnasium", (), 200),
        ("HalfCheetah-v2", "mujoco", (17,), 1000),
        ("Ant-v2", "mujoco", (111,), 1000),
        ("Pong-v0", "ale_py", (210, 160, 3), 10_000),
        ("Pong-ramDeterministic-v4", "ale_py", (128,), 100_000),
    ],
)
def test_retired_ids(name, needs, shape, limit):
    pytest.importorskip(needs)
    with gym.make(name) as env:
        runs = []
        for _ in range(2):
            env.seed(5), env.action_space.seed(5), env.reset()
            runs.append([env.step(env.action_space.sample())[0] for _ in range(30)])
    assert (np.shape(runs[0][0]), env.spec.id, env._max_episode_steps) == (shape, name, limit)
    np.testing.assert_array_equal(*runs)


def test_a_tabular_environment_needs_no_reset():
    env = gym.make("CliffWalking-v0")
    assert (env.s, env.nS, env.step(0)[0]) == (36, 48, 24)


def test_an_unknown_id_is_named():
    with pytest.raises(gym.error.UnregisteredEnv, match=r"'CartPol-v0'.*'CartPole-v0'"):
        gym.make("CartPol-v0")


def test_render_without_a_display_warns_once(no_display):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name in ("CartPole-v0", "Pendulum-v0"):
            env = gym.make(name)
            env.render(), env.reset(), env.render(), env.close()
    assert [str(w.message) for w in caught] == ["render() shows nothing: there is no display."]


def test_render_at_any_time_leaves_the_run_alone(no_display, monkeypatch, capsys):
    pygame = pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    drawn, plain = gym.make("CartPole-v0"), gym.make("CartPole-v0")
    drawn.seed(1), plain.seed(1)
    assert drawn.render("rgb_array").shape == (400, 600, 3)
    np.testing.assert_array_equal(drawn.reset(), plain.reset())
    drawn.render()
    shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    np.testing.assert_array_equal(shown, drawn.render(mode="rgb_array"))
    gym.make("FrozenLake-v0").render()
    assert "FHFH" in capsys.readouterr().out


def test_a_subclass_of_a_built_in_class_can_be_registered():
    class Tilted(CartPoleEnv):
        def __init__(self, angle):
            super().__init__()
            self.angle = angle

        def reset(self):
            super().reset()
            self.state = np.array([0, 0, self.angle, 0])
            return self.state

    gym.register("Tilted-v0", entry_point=Tilted, kwargs={"angle": 1.0}, max_episode_steps=2)
    for options, ends in (({}, [True]), ({"angle": 0.0}, [False, True])):
        env = gym.make("Tilted-v0", **options)
        env.reset()
        assert [env.step(0)[2] for _ in ends] == ends
    assert "Tilted-v0" not in gymnasium.registry
    with pytest.raises(gym.error.Error, match="already registered"):
        gym.register("Tilted-v0", entry_point=Tilted)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_alike(clone):
    env = gym.make("FrozenLake8x8-v0")
    env.seed(2), env.reset()
    twin = clone(env)
    assert [env.step(2)[0] for _ in range(20)] == [twin.step(2)[0] for _ in range(20)]
    assert twin.action_space.sample() in range(twin.nA)


def test_deepmind_preparation():
    pytest.importorskip("ale_py"), pytest.importorskip("cv2")
    env = atari_wrappers.wrap_deepmind(gym.make("BreakoutNoFrameskip-v4"), 42, obs_format="NCHW")
    monitor = atari_wrappers.get_wrapper_by_cls(env, atari_wrappers.MonitorEnv)
    env.seed(0)
    obs, lives = env.reset(), 0
    while not monitor.get_episode_lengths():
        earlier, (obs, _, done, _) = obs, env.step(1)
        np.testing.assert_array_equal(obs[:3], earlier[1:])
        if done:
            obs, lives = env.reset(), lives + 1
    assert (lives, obs.shape, obs.dtype) == (5, env.observation_space.shape, np.uint8)
    assert [len(list(monitor.next_episode_results())) for _ in range(2)] == [1, 0]


def test_gymnasiums_atari_preparation_and_statistics():
    pytest.importorskip("ale_py"), pytest.importorskip("cv2")
    env = gym.wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4"))
    assert env.reset().shape == env.step(0)[0].shape == (84, 84)
    env = gym.wrappers.RecordEpisodeStatistics(gym.wrappers.TimeLimit(CartPoleEnv(), 3))
    env.reset()
    assert [env.step(0)[3] for _ in range(3)][-1]["episode"]["r"] == env.return_queue[0] == 3


def play_monitored(folder, **options):
    env = gym.wrappers.Monitor(gym.make("CartPole-v0"), folder, **options)
    env.seed(0)
    for _ in range(2):
        env.reset()
        while not env.step(0)[2]:
            pass
    env.reset()
    env.step(0)
    env.close()
    return env


def test_monitor_counts_as_gym_did_and_keeps_earlier_files(tmp_path):
    for _ in range(2):
        env = play_monitored(tmp_path, video_callable=False, force=True, uid="same")
    # Recorded on Gym 0.18.
    assert (env.get_episode_lengths(), env.get_total_steps(), env.episode_id) == ([9, 10], 20, 3)
    stats = [json.loads(path.read_text()) for path in tmp_path.iterdir()]
    assert [entry["episode_rewards"] for entry in stats] == [[9.0, 10.0]] * 2


def test_monitor_films_the_chosen_episodes(tmp_path, no_display):
    imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")
    play_monitored(tmp_path, video_callable=lambda episode: episode == 1)
    (video,) = tmp_path.glob("*.mp4")
    assert video.name.endswith(".video000001.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] == 11


def test_monitor_goes_on_without_the_video_extra(tmp_path, no_display, monkeypatch):
    monkeypatch.setitem(window.sys.modules, "imageio_ffmpeg", None)
    with pytest.warns(UserWarning, match="no video.*'video' extra") as caught:
        env = play_monitored(tmp_path)
    assert sum("no video" in str(warning.message) for warning in caught) == 1
    assert env.get_episode_lengths() == [9, 10] and not list(tmp_path.glob("*.mp4"))
