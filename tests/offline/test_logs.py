"""Reading logs, and the transitions that a loop draws from them."""

import io
import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from tiny_envs import Counter

import fluidrl as fl
from fluidrl.datasets.files import read_log
from fluidrl.datasets.transitions import checked
from fluidrl.errors import FeedError, StorageError
from fluidrl.loop.environments import Environments
from fluidrl.spaces.descriptions import was_seen_in

SPACES = spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2)


class Idle(fl.Agent):
    def build_program(self):
        pass


def log_of(lengths, with_next=True):
    """Observations are (episode, step). Even episodes terminate, and odd ones are cut."""
    obs = np.array([(e, t) for e, n in enumerate(lengths) for t in range(n)], np.float32)
    last = obs[:, 1] + 1 == np.repeat(lengths, lengths)
    log = {"observations": obs, "actions": np.arange(len(obs)) % 2, "rewards": obs[:, 1] + 1}
    log |= {"terminals": last & (obs[:, 0] % 2 == 0), "timeouts": last & (obs[:, 0] % 2 == 1)}
    return log | ({"next_observations": obs + np.float32([0, 1])} if with_next else {})


def drawn(build_batch, env=None, **options):
    found = []

    def build(loop):
        loop.call(found.append, dict(build_batch(loop)))

    with fl.Loop(Idle(None, "paddle"), env, steps=1, build=build, **options) as loop:
        loop.advance()
    return found[0]


@given(st.lists(st.integers(1, 6), min_size=2, max_size=6), st.booleans(), st.integers(1, 3))
def test_stacks_and_returns_stay_inside_their_episode(lengths, with_next, n_step):
    batch = drawn(
        lambda loop: loop.dataset(gamma=0.5, n_step=n_step).sample(600),
        data=log_of(lengths, with_next),
        frame_stack=2,
    )
    # Without next observations, the last row of a cut episode is only a successor.
    usable = [n - (not with_next and e % 2) for e, n in enumerate(lengths)]
    seen = set()
    for obs, later, reward, discount in zip(
        *(batch[x] for x in ("obs", "next_obs", "reward", "discount")), strict=True
    ):
        episode, t = obs[1].astype(int)
        count = min(n_step, usable[episode] - t)
        seen.add((episode, t))
        assert obs[0].tolist() == [episode, max(t - 1, 0)]
        assert reward == sum(0.5**k * (t + k + 1) for k in range(count))
        if episode % 2 == 0 and t + count == lengths[episode]:
            assert discount == 0
        else:
            assert discount == 0.5**count
            assert later.tolist() == [[episode, t + count - 1], [episode, t + count]]
    assert seen == {(e, t) for e, n in enumerate(usable) for t in range(n)}


def test_shuffled_rows_keep_their_own_successors():
    order = np.random.default_rng(0).permutation(18)
    log = {key: x[order] for key, x in log_of([5, 6, 7]).items() if key != "timeouts"}
    batch = drawn(lambda loop: loop.dataset().sample(200), data=log)
    assert (batch["next_obs"] == batch["obs"] + [0, 1]).all()
    with pytest.raises(FeedError, match="frame_stack needs steps in order"):
        drawn(lambda loop: loop.dataset().sample(1), data=log, frame_stack=2)


def test_rewards_of_little_spread_are_not_clipped_to_one_value():
    log = log_of([1] * 8) | {"rewards": 10.0 + np.arange(8) % 2}
    batch = drawn(lambda loop: loop.dataset(normalize_rewards=True).sample(50), data=log)
    np.testing.assert_allclose(batch["reward"], (10 + batch["action"]) / (10.5 / 5), 1e-6)


@pytest.mark.parametrize("lengths", [[3] * 20, [40]])
def test_held_out_rows_are_never_learned_from(lengths):
    def rows(held_out):
        def batch(loop):
            return loop.dataset(held_out=held_out).sample(2000)

        return set(map(tuple, drawn(batch, data=log_of(lengths), held_out=0.25)["obs"]))

    learned, held = rows(False), rows(True)
    assert not learned & held and len(held) * 3 == len(learned) == sum(lengths) * 3 // 4
    assert len(lengths) == 1 or not {e for e, _ in learned} & {e for e, _ in held}


def test_rewards_are_scaled_by_the_spread_of_the_returns():
    lengths = [9, 4, 17]
    returns = [
        sum(0.9 ** (t - k) * (k + 1) for k in range(t + 1)) for n in lengths for t in range(n)
    ]
    batch = drawn(
        lambda loop: loop.dataset(gamma=0.9, normalize_rewards=True).sample(9), data=log_of(lengths)
    )
    np.testing.assert_allclose(batch["reward"], (batch["obs"][:, 1] + 1) / np.std(returns), 1e-6)


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_a_replay_starts_with_the_whole_log(alpha):
    def batch(loop):
        replay = loop.replay(6, priority_alpha=alpha)
        replay.preload()
        action = loop.value(np.zeros(3, np.int64))
        replay.add(loop.step(action), action=action)
        return replay.sample(2000)

    log = log_of([4, 2, 9, 3])
    log["observations"][:, 0] *= -1
    log["next_observations"][:, 0] *= -1
    found = drawn(batch, Environments(Counter, seed=0, num_envs=3), data=log)
    assert (found["next_obs"] == found["obs"] + [0, 1]).all()
    logged = {tuple(x) for x in found["obs"] if x[0] <= 0}
    # The one new step has pushed out the oldest of the longest share.
    assert len(logged) == 17 and logged < set(map(tuple, log["observations"]))


def changed(key, row, value, dtype=np.float64):
    log = log_of([5, 5])
    log[key] = log[key].astype(dtype)
    log[key][row] = value
    return log


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (changed("rewards", 3, np.nan), "row 3 of 'rewards' is nan"),
        (changed("next_observations", 7, 1e300), "row 7 of 'next_observations'.*finite float32"),
        (changed("actions", 4, 2), "row 4 of 'actions' is 2.*Discrete"),
        (changed("actions", 6, 0.5), "row 6 of 'actions'"),
        (changed("terminals", 2, 0.3), "row 2 of 'terminals'.*true or false"),
        (log_of([5, 5]) | {"rewards": np.ones(9)}, "'rewards' has 9 rows.*row 9"),
        (log_of([5, 5]) | {"observations": np.ones((10, 3))}, r"is \[3\], not \[2\]"),
        (log_of([5, 5]) | {"rewards": ["a"] * 10}, "'rewards' must hold numbers"),
        (log_of([5, 5]) | {"observations": 1.7e9 + np.arange(20.0).reshape(10, 2)}, "cannot show"),
        ({k: v for k, v in log_of([5], False).items() if k != "timeouts"}, "no 'timeouts'"),
        ({k: v[:0] for k, v in log_of([5]).items()}, "no rows"),
    ],
)
def test_a_bad_log_is_refused_with_the_key_and_the_row(log, message):
    with pytest.raises(FeedError, match=message):
        checked(read_log(log), *SPACES, False)


def test_real_actions_and_masks_are_held_to_their_space():
    log, box = changed("actions", 8, 1.01), spaces.Box(0, 1, (1,))
    with pytest.raises(FeedError, match="row 8 of 'actions'"):
        checked(read_log(log), SPACES[0], box, False)
    assert (
        checked(read_log(changed("actions", 8, 1 + 1e-7)), SPACES[0], box, False).actions.max() == 1
    )
    masks = np.ones((10, 2))
    masks[5, 1] = 0
    with pytest.raises(FeedError, match=r"row 5 of 'actions'.*allowed"):
        checked(read_log(log_of([5, 5], False) | {"action_masks": masks}), *SPACES, True)


def test_a_log_as_people_save_it_reads_like_a_clean_one(tmp_path):
    clean = log_of([5, 5])
    untidy = {f" {key.title()}": x.astype(np.float64) for key, x in clean.items()}
    untidy |= {" Rewards": clean["rewards"][:, None], "infos": np.array([{}], object)}
    np.savez_compressed(tmp_path / "log.npz", **untidy)
    ours, theirs = (checked(read_log(x), *SPACES, False) for x in (clean, tmp_path / "log.npz"))
    assert ours.digest() == theirs.digest()


def test_spaces_come_from_the_data():
    log = log_of([4]) | {"actions": np.array([[1, -2.0], [3, 0], [2, 5], [1, 1]])}
    log["observations"] = {"x": np.ones((4, 3)), "cell": np.array([0, 4, 1, 1])}
    log["next_observations"] = {"x": np.ones((4, 3)), "cell": np.array([4, 1, 1, 6])}
    observed, taken = read_log(log).spaces()
    assert observed == spaces.Dict(x=spaces.Box(-np.inf, np.inf, (3,)), cell=spaces.Discrete(7))
    assert taken == spaces.Box(np.float32([1, -2]), np.float32([3, 5]))
    log = log_of([4], False) | {"actions": (np.array([1, 3, 2, 1]), np.eye(4, 2, dtype=bool))}
    _, taken = read_log(log).spaces()
    assert was_seen_in(taken, spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]))
    assert not was_seen_in(taken, spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]))
    assert read_log(log_of([4], False) | {"action_masks": np.ones((4, 3))}).spaces()[1].n == 3


def test_files_are_never_unpickled_nor_read_past_the_memory(tmp_path):
    np.savez(path := tmp_path / "log.npz", **log_of([3]) | {"actions": np.array([{}] * 3)})
    with pytest.raises(StorageError, match="'actions' holds Python objects"):
        read_log(path)
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**13, 4)}
    np.lib.format.write_array_header_1_0(text := io.BytesIO(), header)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("observations.npy", text.getvalue())
    with pytest.raises(StorageError, match="GB of memory"):
        read_log(path)
    path.write_text("observations,actions\n")
    with pytest.raises(StorageError, match=r"as an \.npz file"):
        read_log(path)


@pytest.mark.filterwarnings("ignore")
def test_a_minari_dataset_is_read_from_the_disk_alone(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    frames = np.arange(8, dtype=np.float32).reshape(4, 2)
    flags = [False, False, True], [False] * 3
    episodes = [
        EpisodeBuffer(i, None, None, frames + i, [0, 1, i], [1.0, 2, 3], flags[i], flags[1])
        for i in (0, 1)
    ]
    both = {"observation_space": SPACES[0], "action_space": SPACES[1]}
    minari.create_dataset_from_buffers("mine/walk-v0", episodes, **both)
    log = read_log("mine/walk-v0")
    found = checked(log, *log.spaces(), False)
    assert found.ends.tolist() == [0, 0, 1] * 2 and found.terminated.tolist() == [0, 0, 1, 0, 0, 0]
    assert found.finals["obs"].tolist() == [[6, 7], [7, 8]] and found.actions.tolist()[3:] == [
        0,
        1,
        1,
    ]
    with pytest.raises(StorageError, match="no file or local Minari dataset"):
        read_log("D4RL/door/human-v2")
    facts = json.loads((path := tmp_path / "mine/walk-v0/data/metadata.json").read_text())
    del facts["action_space"]
    path.write_text(json.dumps(facts | {"env_spec": gym.spec("CartPole-v1").to_json()}))
    with pytest.raises(StorageError, match="does not state its spaces"):
        read_log(tmp_path / "mine/walk-v0")
