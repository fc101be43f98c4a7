"""Learns to order items from a click log: `python examples/slate_recommender.py [LOG]`.

docs/slates.md describes the log. Without one, a simulator writes a synthetic log, and its true
model scores the lists.
"""

import argparse
import tempfile
from pathlib import Path

import fluidrl as fl
from fluidrl.envs.slates import SyntheticClicks
from fluidrl.errors import FluidError


def synthetic_log(simulator, requests):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "synthetic-clicks.csv")
        simulator.write_log(path, requests)
        return fl.read_click_log(path)


def main(options):
    simulator = None if options.log else SyntheticClicks(options.seed)
    if simulator:
        print(f"Synthetic data: {options.requests} simulated requests.")
        log = synthetic_log(simulator, options.requests)
    else:
        log = fl.read_click_log(options.log)
    taught, held_out = log.split(0.05, options.seed)

    variant = {"evaluator": options.evaluator, "generator": options.generator}
    recommender = fl.SlateRecommender(taught, seed=options.seed, **variant)
    recommender.fit_evaluator(taught)
    print(f"The evaluator's log loss on held-out users: {recommender.log_loss(held_out):.4f}")
    recommender.fit_generator(taught, options.updates)
    if options.save:
        recommender.save(options.save)

    lists = {
        "logged": held_out.names(held_out.shown()[0]),
        "generator": recommender.recommend(held_out),
        "best of 16": recommender.recommend(held_out, samples=16),
    }
    print(f"For request {held_out.requests[0]}: {', '.join(lists['best of 16'][0])}")
    if simulator:
        print("Synthetic clicks a list for held-out users, by the simulator's true model:")
        lists["one by one"] = simulator.ranked_one_by_one(held_out)
        lists["best possible"] = simulator.best_lists(held_out)
    else:
        print("Clicks a list as the evaluator expects them, which flatters the generator:")
    for name, chosen in lists.items():
        if simulator:
            clicks = simulator.expected_clicks(held_out, chosen)
        else:
            clicks = [chances.sum() for chances in recommender.click_chances(held_out, chosen)]
        print(f"  {name:14}{sum(clicks) / len(clicks):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", nargs="?", help="a CSV or JSON Lines click log")
    parser.add_argument("--requests", type=int, default=40_000, help="in the synthetic log")
    parser.add_argument("--updates", type=int, default=1500, help="of the generator")
    parser.add_argument("--evaluator", choices=["gru", "attention"], default="gru")
    parser.add_argument("--generator", choices=["q", "ddpg"], default="q")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", help="a file for the trained recommender")
    try:
        main(parser.parse_args())
    except FluidError as error:
        raise SystemExit(f"error: {error}") from None
