"""Match 15 bits to a goal, which random play almost never does, with and without hindsight.

python examples/hindsight.py
"""

import fluidrl as fl

for her in (False, True):
    run = fl.train("dqn", "fluidrl.envs:BitFlip-v0", her=her, quiet=True)
    print(f"her={her}: success rate", fl.evaluate(run, episodes=200).info["is_success"])
