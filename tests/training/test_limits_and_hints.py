"""Keys that are too large, too deep or another library's."""

import resource
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fluidrl as fl
from fluidrl.errors import SettingsError
from fluidrl.storage import memory
from fluidrl.training.config import arrange, build_config
from fluidrl.training.keys import merge, parse_assignments


def refusal(algorithm="ppo", **keys):
    with pytest.raises(SettingsError) as caught:
        fl.train(algorithm, "CartPole-v1", **keys)
    return str(caught.value)


@pytest.mark.parametrize(
    ("algorithm", "key", "ours"),
    [
        ("ppo", "n_steps", "'rollout_steps'"),
        ("dqn", "n_steps", "'n_step'"),
        ("ppo", "total_timesteps", "'steps'"),
        ("a2c", "ent_coef", "'entropy_weight'"),
        ("sac", "ent_coef", "'alpha'"),
        ("dqn", "tau", "1 − tau"),
        ("ppo", "gama", "'gamma'"),
        ("ppo", "learnign_rate", "'learning_rate'"),
    ],
)
def test_the_error_names_our_key(algorithm, key, ours):
    assert ours in refusal(algorithm, **{key: 1})


@pytest.mark.parametrize("key", ["target_kl", "lr_decay", "n_step", "train_freq", "max_steps"])
def test_a_key_that_only_looks_alike_is_not_named(key):
    assert refusal(**{key: 1}).count("'") - ("Baselines3's" in refusal(**{key: 1})) == 2


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"num_envs": 1e9}, "num_envs"),
        ({"hidden_sizes": [8] * 65}, "64 entries"),
        ({"hidden_sizes": 10**400}, "hidden_sizes"),
        ({"hidden_sizes": [16_384] * 64}, "GB of memory.*hidden_sizes"),
        ({"num_envs": 60_000, "rollout_steps": 10**7}, "GB of memory.*rollout_steps"),
        ({"env_kwargs" + ".a" * 17: 1}, "16 deep"),
    ],
)
def test_a_size_that_cannot_fit_is_refused_before_any_environment_is_made(keys, named):
    with pytest.raises(SettingsError, match=named):
        fl.train("ppo", lambda **_: pytest.fail("It was made."), **keys)


@pytest.mark.parametrize(
    "text",
    [
        "steps = " + "[" * 5_000 + "]" * 5_000,
        "a." * 50_000 + "a = 1",
        "#" * 2**21,
        "a = " + "9" * 5_000,
    ],
    ids=["lists", "keys", "size", "digits"],
)
def test_an_absurd_file_is_refused(text, tmp_path):
    (path := tmp_path / "run.toml").write_text(text)
    assert "run.toml" in refusal(config=path)


def test_a_cap_on_memory_gives_one_line(tmp_path):
    done = subprocess.run(
        [
            sys.executable,
            *["-m", "fluidrl", "train", "dqn", "CartPole-v1", "--set", "buffer_size=3e8"],
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)),
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "buffer_size" in line and not list(tmp_path.iterdir())


def test_heavy_environments_are_counted_before_most_are_made(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 10**9)
    made = []
    with pytest.raises(SettingsError, match="60,000 environments"):
        memory.make_environments(lambda: made.append(bytes([1]) * 2**20), 60_000)
    assert len(made) == 128


@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=5), st.integers())
def test_dots_nest_as_they_do_in_toml(path, value):
    layer = arrange(parse_assignments([f"env_kwargs.{'.'.join(path)}={value}"]))
    found = merge(arrange({"env_kwargs": {"a": {"z": 0}, "z": 1}}), layer)["env_kwargs"]
    assert found["z"] == 1 and (path == ["a"] or found["a"]["z"] == 0)
    for key in path:
        found = found[key]
    assert found == value


def test_one_number_is_a_list_of_one():
    layer = arrange(parse_assignments(["algorithm=dqn", "hidden_sizes=32"]))
    assert build_config(layer).settings.hidden_sizes == (32,)
