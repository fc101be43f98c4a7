"""How much of the gap between ranking one by one and the best list the slate recommender closes.

The data is synthetic. Lists for held-out users are scored by the simulator's true model.
"""

import argparse
import time

from measuring import print_table, processor

import fluidrl as fl
from fluidrl.envs.slates import SyntheticClicks

VARIANTS = {
    "default": {},
    "attention": {"evaluator": "attention"},
    "dot-softmax": {"scoring": "dot", "exploration": "softmax"},
    "ddpg": {"generator": "ddpg"},
}


def measure(seed: int, variants: list[str], requests: int, updates: int) -> list[list[object]]:
    simulator = SyntheticClicks(seed)
    taught, held_out = fl.read_click_log(simulator.rows(requests)).split(0.05, seed)

    def clicks(lists: list[list[str]]) -> float:
        return simulator.expected_clicks(held_out, lists).mean()

    low, high = (
        clicks(simulator.ranked_one_by_one(held_out)),
        clicks(simulator.best_lists(held_out)),
    )
    rows = []
    for name in variants:
        start = time.process_time()
        recommender = fl.SlateRecommender(taught, seed=seed, **VARIANTS[name])
        recommender.fit_evaluator(taught)
        recommender.fit_generator(taught, updates)
        seconds = time.process_time() - start
        values = [clicks(recommender.recommend(held_out, samples=n)) for n in (1, 16)]
        closed = [f"{(value - low) / (high - low):.0%}" for value in values]
        figures = [f"{value:.3f}" for value in (low, values[0], high)]
        rows.append([name, seed, *figures, *closed, f"{seconds:.0f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variants", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--requests", type=int, default=40_000)
    parser.add_argument("--updates", type=int, default=1500)
    options = parser.parse_args()
    arguments = (options.variants, options.requests, options.updates)
    rows = [row for seed in options.seeds for row in measure(seed, *arguments)]
    print(f"Synthetic clicks a list, on {processor()}\n")
    header = ["Variant", "Seed", "One by one", "Generator", "Best list", "Gap closed"]
    ordered = sorted(rows, key=lambda row: options.variants.index(row[0]))
    print_table([*header, "With best of 16", "CPU seconds"], ordered)


if __name__ == "__main__":
    main()
