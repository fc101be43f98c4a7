import re
from pathlib import Path

import numpy as np
import pytest
from program_support import assert_close, run, run_manual_page, run_python

import fluidrl as fl
from fluidrl import layers
from fluidrl.algorithms.slates import SlateQLearning
from fluidrl.envs.slates import SyntheticClicks
from fluidrl.errors import FeedError, SettingsError, StorageError, TrainingError
from fluidrl.models.slates import SlateGenerator

ROOT = Path(__file__).parents[2]
SMALL = {"hidden": 4, "embedding": 2, "backend": "paddle"}


@pytest.fixture(scope="module")
def log():
    return fl.read_click_log(SyntheticClicks(0).rows(24, candidates=(2, 6)))


@pytest.mark.parametrize("variant", [{}, {"exploration": "softmax"}, {"generator": "ddpg"}])
def test_no_list_repeats_an_item_however_negative_the_scores(log, variant):
    recommender = fl.SlateRecommender(log, **SMALL, **variant)
    requests = recommender.vocabulary.encode(log)
    for shift in (-5.0, -1e30, -np.inf):
        recommender.generator.alg.model.state_value.bias.array[...] = shift
        lists = recommender.generator.sample(requests, 4, np.arange(24) % 3 / 2).sequences()
        for picks, count in zip(lists, log.counts, strict=True):
            assert len(set(picks)) == len(picks) == min(count, 4) and picks.max() < count


def frozen_generator(exploration):
    fl.seed(0)
    model = SlateGenerator([1], [4], 2, "dot", 4, 2)
    algorithm = SlateQLearning(model, fl.optimizer.SGD(0.0), exploration=exploration)
    with fl.program_guard(fl.Program()) as program:
        user, amount = layers.data("user", [1], dtype="int64"), layers.data("amount", [])
        items = layers.data("items", [1], dtype="int64", lod_level=1)
        picks = algorithm.sample(user, items, layers.data("slots", [], lod_level=1), amount)
    return model, program, picks


@pytest.mark.parametrize("exploration", ["epsilon", "softmax"])
def test_exploration_has_the_stated_chances(exploration):
    model, program, picks = frozen_generator(exploration)
    # The scores become 0, 0.3 and 0.6 for the items 1, 2 and 3.
    for weight in model.parameters():
        weight.array[...] = 0
    model.item_slots.tables[0].weight.array[1:, 0] = [0, 0.25, 2 / 3]
    model.item_layer.weight.array[0, 0] = model.key_layer.weight.array[0, 0] = 1
    model.query_layer.bias.array[0] = 1.5
    count = 6000
    feed = {"user": np.zeros((count, 1), int), "amount": np.full(count, 0.3)}
    feed |= {"items": np.tile([[1], [2], [3]], (count, 1, 1)), "slots": np.zeros((count, 1))}
    shares = np.bincount(run(program, feed, [picks], "paddle")[0]) / count
    softmax = np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum()
    assert_close(shares, [0.1, 0.1, 0.8] if exploration == "epsilon" else softmax, 0.02)


@pytest.mark.slow
def test_q_learning_finds_the_list_that_greed_misses():
    """Item a pays most at once, but b and then a pays most in all. Every reward is negative."""
    rows = [
        {"request": 0, "item": item, "position": n, "click": 0} for n, item in enumerate("abc", 1)
    ]
    log = fl.read_click_log(rows)
    recommender = fl.SlateRecommender(
        log, hidden=16, generator_learning_rate=1e-2, backend="paddle"
    )
    requests, agent = (
        recommender.vocabulary.encode(log).take(np.zeros(16, int)),
        recommender.generator,
    )
    first, second = np.array([-1.0, -1.3, -2.0]), np.array([[0, -2, -2], [-1, 0, -2], [-1, -1, 0]])
    for _ in range(150):
        picks = agent.sample(requests, 2, 0.7)
        one, two = np.reshape(picks, (-1, 2)).T
        loss = agent.learn(requests, picks, np.stack([first[one], second[one, two]], 1).ravel())
    assert loss < 1e-2
    assert recommender.recommend(log, 2) == [["b", "a"]]


def test_serving_and_saving(log, tmp_path):
    recommender = fl.SlateRecommender(log, evaluator="attention", **SMALL)
    recommender.fit_evaluator(log, epochs=2)
    recommender.fit_generator(log, updates=2)
    recommender.save(tmp_path / "saved")
    twin = fl.SlateRecommender.load(tmp_path / "saved", "paddle")
    for each in (recommender, twin):
        each.fit_generator(log, updates=2)
    best = recommender.recommend(log, samples=8)
    assert twin.recommend(log, samples=8) == best
    greedy, chosen = (
        np.array([chances.sum() for chances in recommender.click_chances(log, lists)])
        for lists in (recommender.recommend(log), best)
    )
    assert (chosen >= greedy - 1e-6).all() and (chosen > greedy + 1e-6).any()
    assert recommender.recommend(log.take([5])) == recommender.recommend(log)[5:6]
    with pytest.raises(FeedError, match="up to 4 items, not 5"):
        recommender.recommend(log, 5)
    with pytest.raises(SettingsError, match="samples"):
        recommender.recommend(log, samples=10**6)
    with pytest.raises(FeedError, match="lack the column 'user_first_topic'"):
        recommender.recommend(fl.read_click_log([{"request": 1, "item": 2}]))
    with pytest.raises(SettingsError, match="Did you mean 'hidden'"):
        fl.SlateRecommender(log, hiden=3)
    with pytest.raises(TrainingError, match="nothing to learn"):
        fl.SlateRecommender(fl.read_click_log([{"request": 1, "item": 2}]))
    with pytest.raises(StorageError, match="not 'slate recommender'"):
        fl.SlateRecommender.load(ROOT / "tests/samples/archive-v1.safetensors")


def test_a_version_1_file_still_loads():
    recommender = fl.SlateRecommender.load(ROOT / "tests/samples/slates-v1.safetensors", "paddle")
    log = fl.read_click_log(ROOT / "tests/samples/clicks.csv")
    assert recommender.recommend(log) == [["dune", "emma"], ["emma", "1984"]]
    assert_close(recommender.log_loss(log), 0.686696)


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["q", "ddpg"])
def test_the_example_closes_half_the_gap(tmp_path, generator):
    script = ROOT / "examples/slate_recommender.py"
    output = run_python(script, "--seed", 7, "--generator", generator, cwd=tmp_path).stdout
    clicks = {name: float(x) for name, x in re.findall(r"^  (.+?) +([\d.]+)$", output, re.M)}
    assert clicks["generator"] > (clicks["one by one"] + clicks["best possible"]) / 2


@pytest.mark.slow
@pytest.mark.parametrize("page", ["sequences.md", "slates.md"])
def test_the_code_in_the_manual_runs(tmp_path, page):
    assert run_manual_page(page, tmp_path).stdout
